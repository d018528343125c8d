// Who may use a topic, and the dialogs in which the authority changes that.

import { call } from "../api.js";
import { button, card, chip, empty, h, table } from "../dom.js";
import { count, lookUp } from "../format.js";
import { checkbox, dialog, field, group, input, option, rightsPicker, select } from "../forms.js";
import { tell } from "../notices.js";

const ROWS_MAX = 200;

export const act = async (action) => tell(...(await call("action", action)));

/** How a reader is limited, in words. It is empty if the reader gets everything. */
export function limits({ policy, fields, publishers, from_epoch }) {
  const parts = [
    policy && policy !== "true" && `what meets ${policy}`,
    fields && `only ${fields.join(", ")}`,
    publishers?.length > 0 && `only from ${publishers.join(", ")}`,
    from_epoch > 1 && `from epoch ${from_epoch}`,
  ];
  return parts.filter(Boolean).join("; ");
}

export const readerLimits = (topic, name) =>
  limits(topic.grants.find((it) => it.name === name && !it.authority) ?? {});

/** On an aggregate topic, a team's grant keeps its fields where another keeps its policy. */
export function teamLimits(topic, { grant: { policy, publishers }, from_epoch }) {
  return limits({
    ...(topic.aggregate ? { fields: policy?.split(",") } : { policy }),
    publishers,
    from_epoch,
  });
}

/** The first rows of a long table. */
export function capped(label, titles, items, row) {
  const rest = items.length - ROWS_MAX;
  const note = rest > 0 && h("p.quiet", `And ${count(rest, "other")}. Find one by name on the Members page.`);
  return [table(label, titles, items.slice(0, ROWS_MAX).map(row)), note];
}

export function access(topic, zone) {
  if (!topic) return null;
  const members = zone.members.flatMap(({ name, rights }) => {
    const held = lookUp(rights, topic.name);
    return held ? [{ name, rights: held, limit: readerLimits(topic, name) }] : [];
  });
  const teams = zone.teams.flatMap(({ name, grants }) =>
    grants
      .filter(([granted]) => granted === topic.name)
      .map(([, given]) => ({
        name: `@${name}`,
        rights: given.grant.rights,
        limit: teamLimits(topic, given),
      })),
  );
  const row = ({ name, rights, limit, note }) => [
    [name, note && h("small.quiet", ` ${note}`)],
    rights.publish ? chip("yes", "good") : "–",
    rights.subscribe ? chip(limit || "everything", limit ? "accent" : "good") : "–",
    !note &&
      button("Revoke", () => revoke(topic.name, name, rights), { look: "small", label: `Revoke ${name}` }),
  ];
  const others = [
    ...topic.grants
      .filter((it) => it.authority)
      .map((it) => ({ name: it.name, note: "the authority", limit: limits(it) })),
    ...topic.links
      .filter((it) => it.direction === "downstream")
      .map((it) => ({ name: it.zone, note: "a linked zone", limit: "as its authority decides" })),
  ].map((it) => ({ ...it, rights: { subscribe: true } }));
  const all = [...others, ...teams, ...members];
  const titles = ["Who", "Publishes", "Reads", h("span.unseen", "Actions")];
  return card(
    "Access",
    button("Grant…", () => grant(topic, zone), { look: "primary" }),
    all.length > 0 ? capped("Grants", titles, all, row) : empty("Nobody has a grant yet."),
  );
}

/** The fields that say what a reader gets. `topic` is missing if a request names none that exists. */
export function termsPicker(topic, asked) {
  const [history, policy] = [checkbox(true), input({ value: asked })];
  const fields = (topic?.aggregate?.fields ?? []).map(({ name }) => [name, checkbox(true)]);
  const hasPolicy = topic?.attributes.length > 0;
  const element = h(
    "div.stack",
    hasPolicy &&
      field(
        "Policy",
        policy,
        `A condition on \`${topic.attributes.join("`, `")}\`. Write \`true\` for every message.`,
      ),
    fields.length > 0 &&
      group(
        "Fields",
        fields.map((it) => option(...it)),
      ),
    option("Include what was published before", history),
  );
  function value() {
    const chosen = fields.filter(([, box]) => box.checked).map(([name]) => name);
    if (fields.length > 0 && chosen.length === 0) throw { cause: "choose at least one field" };
    // An approval without a policy would grant the one that was asked for.
    if (hasPolicy && !policy.value.trim()) throw { cause: "write a policy", hint: "`true` is every message" };
    return {
      with_history: history.checked,
      policy: hasPolicy ? policy.value : null,
      fields: chosen.length < fields.length ? chosen : [],
    };
  }
  return { element, value };
}

export const NO_TERMS = { with_history: true, policy: null, fields: [] };

function grant(topic, zone) {
  const names = [...zone.members.map(({ name }) => name), ...zone.teams.map(({ name }) => `@${name}`)];
  const [grantee, terms, publishers] = [
    select(["", ...names], { required: true }),
    termsPicker(topic),
    input(),
  ];
  const rights = rightsPicker("Rights", { subscribe: true });
  if (topic.per_publisher_keys) {
    terms.element.prepend(
      field("Publishers", publishers, "Names with commas between them. Leave it empty for all."),
    );
  }
  rights.element.addEventListener("change", () => (terms.element.hidden = !rights.value().subscribe));
  const fields = [field("Member or team", grantee), rights.element, terms.element];
  dialog({ title: `Grant on ${topic.name}`, verb: "Grant" }, fields, async () => {
    const reading = rights.value().subscribe
      ? { terms: terms.value(), publishers: publishers.value.split(/[\s,]+/).filter(Boolean) }
      : { terms: NO_TERMS, publishers: [] };
    await act({
      action: "grant",
      topic: topic.name,
      grantee: grantee.value,
      rights: rights.value(),
      ...reading,
    });
  });
}

function revoke(topic, grantee, held) {
  const rights = rightsPicker("Take away", held, held);
  const about = h("p.quiet", "A new epoch starts. The topic's other members carry on without a break.");
  dialog(
    { title: `Revoke ${grantee} on ${topic}`, verb: "Revoke", look: "danger" },
    [about, rights.element],
    () => act({ action: "revoke", topic, grantee, rights: rights.value() }),
  );
}

export function readButton(topic) {
  const about =
    "The authority becomes a reader of the whole history. That stays on record, and members can see it.";
  const confirm = () =>
    dialog({ title: `Read ${topic} as the authority`, verb: "Sign and read" }, h("p", about), () =>
      act({ action: "read", topic }),
    );
  return button("Read as the authority…", confirm, { look: "small" });
}
