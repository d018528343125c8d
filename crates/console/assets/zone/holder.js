// The page of one member, and of one team.

import { replaceCard } from "../admin/cards.js";
import { confirmButton } from "../admin/confirm.js";
import { addToTeam, leaveButton } from "../admin/teams.js";
import { call } from "../api.js";
import { button, card, empty, h, heading, table, view } from "../dom.js";
import { accessCard } from "./access.js";
import { listCard } from "./list.js";
import { holderName } from "./members.js";
import { fingerprint, holderLink, markChip } from "./words.js";

/**
 * @param {string} name A member or a `@team`.
 * @param {() => Content} actions
 * @param {(details: HolderDetails) => Content} drawDetails
 * @param {{element: HTMLElement, update: () => Promise<unknown>}[]} lists
 * @returns {Page}
 */
function holderPage(name, actions, drawDetails, lists) {
  const top = h("div.stack");
  const rest = h("div.stack", { hidden: true }, ...lists.map(({ element }) => element));
  const showTop = view(top, (/** @type {HolderDetails | null} */ details) => {
    const audit = h("a", { href: `#/audit?member=${encodeURIComponent(name)}` }, "Audit");
    if (!details) return [heading(name, null, audit), empty(`The zone has no ${name}.`)];
    const exists = details.mark !== "removed";
    return [
      heading(name, null, h("div.actions", markChip(details.mark), audit, exists && actions())),
      exists && drawDetails(details),
    ];
  });

  async function update() {
    const [details] = await Promise.all([call("zone/member", name), ...lists.map((list) => list.update())]);
    showTop(details);
    rest.hidden = !details;
  }

  return { title: name, element: h("div.stack", top, rest), update };
}

/**
 * @param {Owner} _owner
 * @param {string} member
 */
export function memberPage(_owner, member) {
  const about = "All its grants are revoked, and a new epoch starts on each of its topics.";
  const removal = { text: "Remove…", title: `Remove ${member}`, verb: "Remove", about };
  const actions = () => [
    button("Replace the card…", () => replaceCard(member), { look: "small" }),
    confirmButton(removal, { action: "remove_member", member }),
  ];

  /** @param {HolderDetails} details */
  function drawDetails({ fingerprint: digits, teams }) {
    const join = () => addToTeam(`Add ${member} to a team`, { member });
    const rows = teams.map((team) => [holderLink(team), leaveButton(team, member)]);
    return [
      card("Fingerprint", null, fingerprint(digits ?? "")),
      card(
        "Teams",
        button("Add to a team…", join, { look: "small" }),
        rows.length > 0
          ? h("div.listing", table("Its teams", ["Team", h("span.unseen", "Actions")], rows))
          : empty("It is in no team."),
      ),
    ];
  }

  return holderPage(member, actions, drawDetails, [accessCard({ holder: member })]);
}

/**
 * @param {Owner} _owner
 * @param {string} name
 */
export function teamPage(_owner, name) {
  const team = `@${name}`;
  const about = "Its members lose the rights that they have only through it.";
  const deletion = { text: "Delete…", title: `Delete ${team}`, verb: "Delete", about };
  /** @param {Holder} member */
  const row = (member) => [holderName(member), member.teams.includes(team) && leaveButton(team, member.name)];
  const members = listCard({
    title: "Members",
    route: "members",
    wanted: () => ({ team }),
    prefix: "member-",
    actions: button("Add…", () => addToTeam(`Add members to ${team}`, { team }), { look: "primary" }),
    none: "Nobody is in this team.",
    draw: (/** @type {Holder[]} */ rows) =>
      table("Its members", ["Member", h("span.unseen", "Actions")], rows.map(row)),
  });
  const actions = () => confirmButton(deletion, { action: "delete_team", team });
  return holderPage(team, actions, () => null, [accessCard({ holder: team }), members]);
}
