// The rows that are neither messages nor windows.

import { chip, h } from "../dom.js";
import { size } from "../format.js";
import { numbers } from "./words.js";

/**
 * @param {string} label
 * @param {Tone} tone
 * @param {string} text
 */
const row = (label, tone, text) => h("li.remark", chip(label, tone), h("span", text));

/** @param {LogRemark} entry */
export function remark(entry) {
  const range = numbers(entry.seqs);
  switch (entry.kind) {
    case "rejected": {
      const skipped = entry.seqs.end > entry.seqs.start ? `Skipped ${range}: ` : "";
      return row("Rejected", "bad", skipped + entry.failure.cause);
    }
    case "expired":
      return row("Expired", "warn", `Retention has removed ${range}.`);
    case "not_granted":
      return row("Not granted", "neutral", `Your grant does not cover ${range}.`);
    case "lost":
      return row("Lost", "warn", `A restore of the broker skipped ${range}. Any messages there are lost.`);
    case "repeated":
      return row("Repeated", "neutral", `Left out ${range}, published again after a restore.`);
  }
}

/** @param {LogUpload} upload */
export function unfinished({ publisher, bytes }) {
  const text = `A large message of ${publisher} was unfinished at ${size(bytes)}. It appears here if it is finished.`;
  return row("Incomplete", "warn", text);
}
