// The dialogs in which the authority grants and revokes.

import { h } from "../dom.js";
import { verbs } from "../format.js";
import { checkbox, dialog, field, group, input, namesIn, option, rightsPicker } from "../forms.js";
import { act } from "./act.js";
import { nameBox } from "./name-box.js";

/**
 * The fields that say what a reader gets.
 * @param {TopicFacts} topic
 * @param {string | null} [asked] The policy that a request asks for.
 */
export function termsPicker(topic, asked) {
  const history = checkbox(true);
  const policy = input({ value: asked });
  const fields = (topic.aggregate?.fields ?? []).map(({ name }) => ({ name, box: checkbox(true) }));
  const hasPolicy = topic.attributes.length > 0;
  const help = `A condition on \`${topic.attributes.join("`, `")}\`. Write \`true\` for every message.`;
  const boxes = fields.map(({ name, box }) => option(name, box));
  const element = h(
    "div.stack",
    hasPolicy && field("Policy", policy, help),
    fields.length > 0 && group("Fields", boxes),
    option("Include what was published before", history),
  );
  /** @param {string[]} [publishers] */
  function value(publishers = []) {
    const chosen = fields.filter(({ box }) => box.checked).map(({ name }) => name);
    if (fields.length > 0 && chosen.length === 0) throw { cause: "choose at least one field" };
    // An approval without a policy would grant the one that was asked for.
    if (hasPolicy && !policy.value.trim()) throw { cause: "write a policy", hint: "`true` is every message" };
    return {
      with_history: history.checked,
      policy: hasPolicy ? policy.value : null,
      fields: chosen.length < fields.length ? chosen : [],
      publishers,
    };
  }
  return { element, value };
}

/**
 * @param {string} name
 * @param {TopicFacts} topic
 */
export function grant(name, topic) {
  const grantees = nameBox(["teams", "members"], { required: true });
  const publishers = nameBox(["members"]);
  const terms = termsPicker(topic);
  const isLinked = topic.links.some((link) => link.direction === "upstream");
  const rights = rightsPicker("Rights", { subscribe: true }, { subscribe: true, publish: !isLinked });
  if (topic.per_publisher_keys) {
    terms.element.prepend(
      field("Publishers", publishers, "Those whom they may read. Leave it empty for all."),
    );
  }
  rights.element.addEventListener("change", () => (terms.element.hidden = !rights.value().subscribe));
  const fields = [
    field("Members or teams", grantees, "Such as `bob, @nurses`."),
    rights.element,
    terms.element,
  ];
  dialog({ title: `Grant on ${name}`, verb: "Grant" }, fields, async (closed) => {
    const action = {
      action: "grant",
      topic: name,
      grantees: namesIn(grantees),
      rights: rights.value(),
      terms: rights.value().subscribe ? terms.value(namesIn(publishers)) : null,
    };
    await act(`Grant ${action.grantees.join(", ")} on ${name}`, action, closed);
  });
}

/**
 * A right that a team lends ends only when the member leaves the team, which the operator must choose.
 * @param {Access} access
 */
export function revoke({ topic, holder, rights: held, sources }) {
  const title = `Revoke ${holder} on ${topic}`;
  const rights = rightsPicker("Take away", held, held);
  const loans = [...Map.groupBy(sources, ({ team }) => team)].flatMap(([team, lent]) => {
    const publish = lent.some(({ right }) => right.publish);
    const subscribe = lent.some(({ right }) => right.subscribe);
    return team ? [{ team, publish, subscribe, box: checkbox() }] : [];
  });
  const leaving = loans.map(({ team, box }) => option(`Remove ${holder} from @${team}`, box));
  const fields = [
    h("p.quiet", "A new epoch starts. The topic's other members carry on without a break."),
    rights.element,
    loans.length > 0 && [
      group("Rights through a team", leaving),
      h("p.quiet", "A member who leaves a team loses what it lends on every topic."),
    ],
  ];
  dialog({ title, verb: "Revoke", look: "danger" }, fields, async (closed) => {
    const taken = rights.value();
    const lends = (/** @type {Rights} */ loan) =>
      (loan.publish && taken.publish) || (loan.subscribe && taken.subscribe);
    const kept = loans.find((loan) => lends(loan) && !loan.box.checked);
    if (kept) {
      throw {
        cause: `${holder} may ${verbs(kept)} through @${kept.team}, so nothing was revoked`,
        hint: `remove ${holder} from that team, or revoke the team's own grant`,
      };
    }
    const teams = loans.filter(({ box }) => box.checked).map(({ team }) => team);
    await act(title, { action: "revoke", topic, grantee: holder, rights: taken, teams }, closed);
  });
}
