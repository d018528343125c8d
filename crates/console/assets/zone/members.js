// The authority's lists of members and of teams.

import { addMembers } from "../admin/cards.js";
import { addToTeam } from "../admin/teams.js";
import { zoneFileButton } from "../admin/token.js";
import { button, h, heading, table } from "../dom.js";
import { count, topicLink } from "../format.js";
import { pendingChip } from "./access.js";
import { listCard } from "./list.js";
import { holderLink, holderPath, isLimited, markChip, reading } from "./words.js";

/** @param {Owner} owner */
export function membersPage(owner) {
  const list = listCard({
    title: "Members",
    route: "members",
    none: "No members yet. Add their cards, or invite them.",
    draw: (/** @type {Holder[]} */ rows) => holders("Member", "Teams", rows),
  });
  const about = `Who may publish and read in ${owner.zone}. The filter also takes a team or a topic.`;
  const actions = h("div.actions", zoneFileButton(), button("Add members…", addMembers, { look: "primary" }));
  return {
    title: "Members",
    element: h("div.stack", heading("Members", about, actions), list.element),
    update: list.update,
  };
}

export function teamsPage() {
  const list = listCard({
    title: "Teams",
    route: "teams",
    none: "No teams yet.",
    draw: (/** @type {Holder[]} */ rows) => holders("Team", "Members", rows),
  });
  const make = button("Make a team…", () => addToTeam("Make a team", {}), { look: "primary" });
  const top = heading("Teams", "A team lends its grants to whoever is in it.", make);
  return { title: "Teams", element: h("div.stack", top, list.element), update: list.update };
}

/**
 * @param {string} kind
 * @param {string} othersTitle
 * @param {Holder[]} rows
 */
function holders(kind, othersTitle, rows) {
  /** @param {Holder} holder */
  const row = (holder) => [
    holderName(holder),
    holder.name.startsWith("@") ? count(holder.size, "member") : chips(holder.teams.map(holderLink)),
    chips(holder.access.map((access) => topicChip(access, "publish"))),
    chips([...holder.access.map((access) => topicChip(access, "subscribe")), moreTopics(holder)]),
  ];
  return table(`Grants by ${kind.toLowerCase()}`, [kind, othersTitle, "Publishes", "Reads"], rows.map(row));
}

/** @param {Holder} holder */
export const holderName = ({ name, mark }) => [holderLink(name), mark && [" ", markChip(mark)]];

/** @param {Content[]} items */
const chips = (items) => (items.some(Boolean) ? h("div.chips", items) : "–");

/** @param {Holder} holder */
const moreTopics = ({ name, access, topics }) =>
  topics > access.length && h("a.quiet", { href: holderPath(name) }, `all ${count(topics, "topic")}`);

/**
 * @param {Access} access
 * @param {keyof Rights} name
 */
function topicChip(access, name) {
  const pending = pendingChip(access, name);
  const href = topicLink(access.topic);
  if (pending) {
    pending.prepend(h("b", access.topic), ": ");
    return h("a", { href }, pending);
  }
  if (!access.rights[name]) return null;
  const limit = name === "subscribe" && isLimited(access.reads) && `: ${reading(access.reads)}`;
  const sources = access.sources.filter((source) => source.right[name]);
  const teams = sources.flatMap(({ team }) => (team ? [`@${team}`] : []));
  const through = teams.length === sources.length && teams.length > 0 && ` through ${teams.join(", ")}`;
  return h("a.chip.accent", { href }, h("b", access.topic), limit, through);
}
