// What a send is, and how it stands, in words.

import { count, size } from "../format.js";

/** A send that takes less than this is simply being sent. */
const PROMPT_S = 3;
/** A reading that has waited this long is worth a word about its window. */
const LATE_S = 10;

/** @param {OutboxSend} send */
export function titleOf(send) {
  switch (send.kind) {
    case "text":
      return send.preview.replace(/\s+/g, " ").trim() || `A text of ${size(send.bytes)}`;
    case "file":
      return `${send.name} (${size(send.bytes)})`;
    case "reading":
      return send.values.map(([field, value]) => `${field} ${value.trim()}`).join(", ");
    case "damaged":
      return "A damaged send";
  }
}

/**
 * @param {OutboxSend} send
 * @returns {OutboxStatus}
 */
export function statusOf(send) {
  switch (send.state) {
    case "arriving":
      return {
        word: "Waiting",
        tone: "accent",
        detail: "The browser is handing it over. Keep this tab open.",
      };
    case "waiting":
      return waiting(send);
    case "stored":
      return stored(send);
    case "cancelled":
      return { word: "Cancelled", tone: "neutral", detail: "It was not stored, and will not be." };
    case "broken":
    case "failed":
      return { word: "Failed", tone: "bad", detail: "It is not stored." };
    case "unknown":
      return { word: "Unknown", tone: "warn", detail: "It is unknown whether it is stored." };
  }
}

/**
 * @param {OutboxSend} send
 * @returns {OutboxStatus}
 */
function waiting({ kind, wants_cancel, is_in_doubt, waited_s, bytes_moved, trouble }) {
  if (wants_cancel) {
    const detail = "It is unknown whether it is stored, until the broker answers.";
    return { word: "Cancelling", tone: "warn", detail };
  }
  const isMoving = is_in_doubt ? waited_s < PROMPT_S : waited_s < PROMPT_S || bytes_moved !== null;
  if (isMoving && !trouble) return { word: "Waiting", tone: "accent", detail: "Sending…" };
  const where = is_in_doubt
    ? "It has left, and it is unknown whether it is stored. It is never stored twice."
    : "It is not sent yet. The console keeps trying.";
  const window = kind === "reading" ? " It counts in the window in which it arrives." : "";
  return { word: "Waiting", tone: "accent", detail: where + window };
}

/**
 * @param {OutboxSend} send
 * @returns {OutboxStatus}
 */
function stored({ kind, seq, wants_cancel, waited_s }) {
  const place = seq === null ? "" : ` as message ${seq}`;
  if (wants_cancel) return { word: "Too late", tone: "warn", detail: `Too late to cancel: stored${place}.` };
  if (kind !== "reading") return { word: "Stored", tone: "good", detail: `Stored${place}` };
  const late = waited_s < LATE_S ? "" : ` It waited ${wait(waited_s)}, so it may count in a later window.`;
  return { word: "Stored", tone: "good", detail: `The reading is stored.${late}` };
}

/** @param {number} seconds */
const wait = (seconds) =>
  seconds < 120 ? count(seconds, "second") : count(Math.round(seconds / 60), "minute");
