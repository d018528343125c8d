// The authority's view of who may do what, by member and by team.

import { card, chip, empty, h, heading, view } from "../dom.js";
import { topicLink } from "../format.js";
import { field, input } from "../forms.js";
import { capped, readerLimits, teamLimits } from "./grants.js";

export function membersPage(owner) {
  const [lists, search] = [h("div.stack"), input({ type: "search", oninput: () => update(latest) })];
  const show = view(lists, draw);
  let latest;

  function update(overview) {
    latest = overview;
    const topics = new Map(overview.topics.map((topic) => [topic.name, topic]));
    const member = ({ name, teams, rights }) => ({
      name,
      others: teams.map((team) => `@${team}`),
      grants: Object.entries(rights).map(([topic, held]) => ({
        topic,
        ...held,
        limit: readerLimits(topics.get(topic), name),
      })),
    });
    const team = ({ name, grants }) => ({
      name: `@${name}`,
      others: overview.zone.members.filter(({ teams }) => teams.includes(name)).map((it) => it.name),
      grants: grants.map(([topic, given]) => ({
        topic,
        ...given.grant.rights,
        limit: teamLimits(topics.get(topic), given),
      })),
    });
    const wanted = search.value.trim().toLowerCase();
    const matches = ({ name, others, grants }) =>
      [name, ...others, ...grants.map(({ topic }) => topic)].some((word) =>
        word.toLowerCase().includes(wanted),
      );
    show(
      overview.zone.members.map(member).filter(matches),
      overview.zone.teams.map(team).filter(matches),
      wanted !== "",
    );
  }

  const about = `Who may publish and read in ${owner.zone}. Open a topic to grant or revoke.`;
  const element = h(
    "div.stack",
    heading("Members", about, field("Find a member, team or topic", search)),
    lists,
  );
  return { title: "Members", element, update };
}

function draw(members, teams, isFiltered) {
  const none = empty(
    isFiltered
      ? "No member matches."
      : "No members yet. Add them with `veilbus member add` or `veilbus invite`.",
  );
  return [
    card("Members", chip(members.length), members.length > 0 ? list("Member", "Teams", members) : none),
    teams.length > 0 && card("Teams", chip(teams.length), list("Team", "Members", teams)),
  ];
}

function list(kind, othersTitle, holders) {
  const link = (topic, limit) =>
    h("a.chip.accent", { href: topicLink(topic) }, h("b", topic), limit && `: ${limit}`);
  const chips = (links) => (links.length > 0 ? h("div.chips", links) : "–");
  return capped(
    `Grants by ${kind.toLowerCase()}`,
    [kind, othersTitle, "Publishes", "Reads"],
    holders,
    ({ name, others, grants }) => [
      name,
      others.join(", ") || "–",
      chips(grants.filter((it) => it.publish).map((it) => link(it.topic))),
      chips(grants.filter((it) => it.subscribe).map((it) => link(it.topic, it.limit))),
    ],
  );
}
