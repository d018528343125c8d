// The table of access: who may do what, from where, since when, and whether that is in force.

import { revoke } from "../admin/grants.js";
import { button, chip, h, table } from "../dom.js";
import { date } from "../format.js";
import { listCard } from "./list.js";
import { holderLink, isLimited, spanWords, topicAnchor } from "./words.js";

const KINDS = { authority: "the authority", zone: "a linked zone", team: null, member: null };

/**
 * @param {{topic: string} | {holder: string}} of
 * @param {{actions?: Content, above?: Content}} [parts]
 */
export function accessCard(of, parts) {
  const isOfTopic = "topic" in of;
  const titles = [isOfTopic ? "Who" : "Topic", "Publishes", "Reads", h("span.unseen", "Actions")];
  /** @param {Access} access */
  const row = (access) => [
    isOfTopic ? who(access) : topicAnchor(access.topic),
    right(access, "publish"),
    right(access, "subscribe"),
    revokeButton(access, isOfTopic),
  ];
  return listCard({
    title: "Access",
    route: "access",
    wanted: () => of,
    none: isOfTopic ? "Nobody has a grant yet." : "No grant yet. Open a topic to give one.",
    draw: (/** @type {Access[]} */ rows) => table("Grants", titles, rows.map(row)),
    ...parts,
  });
}

/** @param {Access} access */
const who = ({ holder, kind }) =>
  KINDS[kind] ? [holder, h("small.quiet", ` ${KINDS[kind]}`)] : holderLink(holder);

/**
 * @param {Access} access
 * @param {boolean} isOfTopic
 */
function revokeButton(access, isOfTopic) {
  if (KINDS[access.kind] || !(access.rights.publish || access.rights.subscribe)) return null;
  const label = isOfTopic ? `Revoke ${access.holder}` : `Revoke on ${access.topic}`;
  return button("Revoke…", () => revoke(access), { look: "small", label });
}

/**
 * The chip for a change to one right that is not in force, if there is one.
 * @param {Access} access
 * @param {keyof Rights} name
 */
export function pendingChip({ rights, unconfirmed }, name) {
  if (unconfirmed.revoked[name]) {
    return rights[name] ? chip("change not in force", "bad") : chip("revocation not in force", "bad");
  }
  return rights[name] && unconfirmed.granted[name] && chip("grant not in force", "warn");
}

/**
 * @param {Access} access
 * @param {keyof Rights} name
 */
function right(access, name) {
  const pending = pendingChip(access, name);
  if (!access.rights[name]) return pending || "–";
  const tone = name === "subscribe" && isLimited(access.reads) ? "accent" : "good";
  const words = name === "publish" ? ["yes"] : access.reads.map(spanWords);
  const chips = words.map((text) => chip(text, pending ? "neutral" : tone));
  const sources = access.sources.filter((source) => source.right[name]);
  return h("div", h("div.chips", chips, pending), sources.map(origin));
}

/** @param {AccessSource} source */
function origin({ team, while_in, since }) {
  const from = team ? ["through ", holderLink(`@${team}`)] : "granted";
  const condition = while_in && [" while in ", holderLink(`@${while_in}`)];
  return h(
    "p.quiet.origin",
    from,
    condition,
    since && [team ? " since " : " ", h("time", { datetime: since }, date(since))],
  );
}
