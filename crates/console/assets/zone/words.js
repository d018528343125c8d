// The zone's things in words.

import { chip, h, prose } from "../dom.js";
import { date, topicLink } from "../format.js";

/** @param {ReadSpan} span */
function limit({ policy, fields, publishers }) {
  if (policy && policy !== "true") return `what meets ${policy}`;
  if (fields) return `only ${fields.join(", ")}`;
  return publishers ? `only from ${publishers.join(", ")}` : "everything";
}

/** @param {ReadSpan} span */
export const spanWords = (span) =>
  span.from ? `${limit(span)} published since ${date(span.from)}` : limit(span);

/** @param {ReadSpan[]} spans */
export const reading = (spans) => spans.map(spanWords).join(", and ");

/** @param {ReadSpan[]} spans */
export const isLimited = (spans) => reading(spans) !== "everything";

/** @param {Mark} mark */
export function markChip(mark) {
  if (mark === "removed") return chip("removal not in force", "bad");
  return mark && chip("change not in force", "warn");
}

/** @param {string} name A member or a `@team`. */
export const holderPath = (name) => (name.startsWith("@") ? `#/team/${name.slice(1)}` : `#/member/${name}`);

/** @param {string} name */
export const holderLink = (name) => h("a", { href: holderPath(name) }, name);

/** @param {string} name */
export const topicAnchor = (name) => h("a", { href: topicLink(name) }, name);

/**
 * In groups of eight digits, to be compared by eye.
 * @param {string} digits
 */
export const fingerprint = (digits) => h("code.fingerprint", digits.replace(/.{8}(?!$)/g, "$& "));

/**
 * In the largest of `units` that divides it, so that the server reads the same value back.
 * @param {Exact} value
 * @param {Record<string, number>} units The largest comes first, and the last is 1.
 */
function inWholeUnits(value, units) {
  const [name, size] = Object.entries(units).filter(([, size]) => BigInt(value) % BigInt(size) === 0n)[0];
  return `${BigInt(value) / BigInt(size)}${name}`;
}

/** @param {number} seconds */
export const duration = (seconds) => inWholeUnits(seconds, { d: 86_400, h: 3600, min: 60, s: 1 });

/** @param {Exact} bytes */
export const exactSize = (bytes) =>
  inWholeUnits(bytes, { GiB: 2 ** 30, GB: 1e9, MiB: 2 ** 20, MB: 1e6, KiB: 2 ** 10, kB: 1e3, B: 1 });

/**
 * A link is green only when it is known to work.
 * @param {LinkInfo} link
 * @returns {Tone}
 */
export function linkTone({ state }) {
  if (state === "active") return "good";
  if (state === "unknown") return "neutral";
  return ["stopped", "cut off", "disconnected"].includes(state) ? "bad" : "warn";
}

/** @param {LinkInfo} link */
export const linkState = (link) => [
  chip(link.state, linkTone(link)),
  link.detail && h("p.quiet", prose(link.detail)),
  link.actor && h("p.quiet", `Who must act: ${link.actor}.`),
];
