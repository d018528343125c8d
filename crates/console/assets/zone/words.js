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
 * Exact, so that the server reads the same time back.
 * @param {number} seconds
 */
export function duration(seconds) {
  const parts = {
    d: Math.floor(seconds / 86_400),
    h: Math.floor(seconds / 3600) % 24,
    min: Math.floor(seconds / 60) % 60,
    s: seconds % 60,
  };
  return Object.entries(parts)
    .flatMap(([unit, number]) => (number > 0 ? [number + unit] : []))
    .join(" ");
}

const SIZE_UNITS = Object.entries({ GiB: 2 ** 30, GB: 1e9, MiB: 2 ** 20, MB: 1e6, KiB: 2 ** 10, kB: 1e3 });

/**
 * In the largest unit that divides it, so that the server reads the same size back.
 * @param {Exact} bytes
 */
export function exactSize(bytes) {
  const [unit, size] = SIZE_UNITS.find(([, size]) => BigInt(bytes) % BigInt(size) === 0n) ?? ["B", 1];
  return `${BigInt(bytes) / BigInt(size)}${unit}`;
}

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
