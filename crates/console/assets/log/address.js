// How an address names a place in a log, and a search.

import { addressWith, place } from "../place.js";

const PLACE_KINDS = /** @type {const} */ (["at", "before", "after"]);

/** @type {LogFilters} */
export const NO_FILTERS = { text: "", subject: "" };

/** Digits, alone or in groups as any language writes them. */
const NUMBER = /^#?\s*(\d+|\d{1,3}(?:[,.'’\s]\d{2,3})*[,.'’\s]\d{3})$/;

/**
 * Reads a number such as `17`, `#17` or `1,234`. Returns `null` for anything else.
 * @param {string} text
 */
export function parseSeq(text) {
  const digits = NUMBER.exec(text.trim())?.[1].replace(/\D/g, "");
  const seq = Number(digits);
  return Number.isSafeInteger(seq) ? seq : null;
}

/**
 * What the present address asks for. A jump shows its message among all the others, so it has no filters.
 * @returns {LogQuery | Failure}
 */
export function queryOfAddress() {
  const { query } = place();
  const filters = { text: query.get("q") ?? "", subject: query.get("subject") ?? "" };
  const kind = PLACE_KINDS.find((it) => query.has(it));
  if (!kind) return { place: { kind: "newest" }, filters };
  const seq = parseSeq(query.get(kind) ?? "");
  if (seq === null) return { cause: `the address has no number after \`${kind}=\`` };
  return { place: { kind, seq }, filters: kind === "at" ? NO_FILTERS : filters };
}

/** @param {LogQuery} query */
export function addressOf({ place, filters }) {
  /** @type {Record<string, string | number | null>} */
  const changes = { q: filters.text, subject: filters.subject, at: null, before: null, after: null };
  if (place.kind !== "newest") changes[place.kind] = place.seq;
  return addressWith(changes);
}

/**
 * @param {number} seq
 * @returns {LogQuery}
 */
export const jumpTo = (seq) => ({ place: { kind: "at", seq }, filters: NO_FILTERS });

/** @param {LogFilters} filters */
export const isFiltered = ({ text, subject }) => text !== "" || subject !== "";
