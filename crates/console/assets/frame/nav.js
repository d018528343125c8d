// The sidebar: whose console this is, whether the broker answers, and where to go.

import { chip, h, part, view } from "../dom.js";
import { exact, topicLink } from "../format.js";

/** `isConnected` is `null` while the console itself does not answer. */
export const showOwner = view(
  part("owner"),
  (/** @type {Owner} */ owner, /** @type {boolean | null} */ isConnected) => [
    h("strong", owner.name),
    h("small.quiet", `${owner.is_authority ? "Authority" : "Member"} of the zone ${owner.zone}`),
    h("span", { id: "connection" }, connection(isConnected)),
  ],
);

/** @param {boolean | null} isConnected */
function connection(isConnected) {
  if (isConnected === null) return chip("Connection unknown", "warn");
  return isConnected ? chip("Connected", "good") : chip("Not connected", "bad");
}

const showLinks = view(part("nav"), draw);

/**
 * @param {ZoneStatus} status
 * @param {string} current
 */
export function showNav({ owner, topics, topic_count, requests_waiting }, current) {
  showLinks({ owner, topics, topic_count, requests_waiting }, current);
}

/**
 * @param {Pick<ZoneStatus, "owner" | "topics" | "topic_count" | "requests_waiting">} status
 * @param {string} current
 */
function draw({ owner, topics, topic_count, requests_waiting }, current) {
  /** @type {(href: string, text: string, note?: Content) => HTMLElement} */
  const link = (href, text, note) =>
    h("li", h("a", { href, "aria-current": href === current && "page" }, h("span", text), note));
  const pages = [
    owner.is_authority && [
      link("#/members", "Members"),
      link("#/teams", "Teams"),
      link("#/invitations", "Invitations"),
    ],
    link("#/topics", "Topics", h("small", exact(topic_count))),
    link("#/requests", "Requests", Boolean(requests_waiting) && chip(requests_waiting, "accent")),
    owner.is_authority && link("#/zones", "Zones"),
    link("#/audit", "Audit"),
  ];
  const shortcuts = topics.map(([name, lock]) =>
    link(topicLink(name), name, lock !== "delegated" && h("small", lock)),
  );
  const label = topics.length < topic_count ? "The first topics" : "Topics";
  return [h("ul", pages), topics.length > 0 && h("div.shortcuts", h("p.label", label), h("ul", shortcuts))];
}
