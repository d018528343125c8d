// Which page an address leads to.

import { topicLink } from "../format.js";
import { auditPage } from "../zone/audit.js";
import { memberPage, teamPage } from "../zone/holder.js";
import { invitationsPage } from "../zone/invitations.js";
import { membersPage, teamsPage } from "../zone/members.js";
import { requestsPage } from "../zone/requests.js";
import { topicPage } from "../zone/topic.js";
import { topicsPage } from "../zone/topics.js";
import { zonesPage } from "../zone/zones.js";

/** @typedef {Map<string, (owner: Owner, name: string) => Page>} Pages A key that ends in `/` takes a name. */

/** @type {Pages} */
const EVERYONES = new Map([
  ["topic/", topicPage],
  ["topics", topicsPage],
  ["requests", requestsPage],
  ["audit", auditPage],
]);

/** @type {Pages} */
const AUTHORITYS = new Map([
  ...EVERYONES,
  ["members", membersPage],
  ["member/", memberPage],
  ["teams", teamsPage],
  ["team/", teamPage],
  ["invitations", invitationsPage],
  ["zones", zonesPage],
]);

/**
 * @param {string} path
 * @param {Owner} owner
 */
export function pageAt(path, owner) {
  const [, kind, name] = /^#\/([a-z]+$|[a-z]+\/(?=.))([\w.-]*)$/.exec(path) ?? [];
  return (owner.is_authority ? AUTHORITYS : EVERYONES).get(kind)?.(owner, name);
}

/**
 * Where an address that names no page leads.
 * @param {ZoneStatus} status
 */
export function firstPath({ owner, topics }) {
  if (owner.is_authority) return "#/members";
  return topics.length > 0 ? topicLink(topics[0][0]) : "#/requests";
}
