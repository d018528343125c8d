// What the reader says about its state. Each sentence claims only what is known.

import { isFiltered } from "./address.js";
import { count, exact, time } from "../format.js";

/** @import { Reading } from "./reading.js" */

export const ACCESS_ENDED = "Your access to this topic has ended";

/** @param {Seqs} seqs */
export const numbers = ({ start, end }) =>
  end - start === 1 ? `number ${exact(start)}` : `numbers ${exact(start)} to ${exact(end - 1)}`;

/**
 * @param {Reading} reading
 * @returns {{text: string, tone?: Tone}}
 */
export function status(reading) {
  const { setback, silentSince } = reading;
  if (setback && setback.kind !== "transient") return { text: "Stopped", tone: "bad" };
  if (reading.isHeld) return { text: reading.isLoaded && reading.follows ? "Paused" : "Stopped" };
  if (reading.isConsoleSilent || setback?.failure.is_unanswered) return { text: "Unknown", tone: "warn" };
  if (reading.isLoaded && !reading.follows) return { text: "Not following" };
  if (silentSince) return { text: `No answer since ${time(silentSince.toISOString())}`, tone: "bad" };
  if (setback || reading.feed === "detached") return { text: "Reconnecting", tone: "warn" };
  if (!reading.isLoaded) return { text: isFiltered(reading.query.filters) ? "Searching" : "Loading" };
  if (!reading.isRunning) return { text: "Paused" };
  if (reading.feed === "connecting") return { text: "Connecting", tone: "warn" };
  if (reading.trouble) return { text: "Copy not current", tone: "warn" };
  if (reading.isBehind) return { text: "Catching up", tone: "warn" };
  return { text: "Live", tone: "good" };
}

/**
 * @param {Reading} reading
 * @returns {{title: string, failure: Failure}[]}
 */
export function problems(reading) {
  const { trouble, rejections, lastRejection } = reading;
  const found = [stoppage(reading)];
  if (trouble) {
    const title = "This broker's copy of the topic has stopped, or lacks a message";
    found.push({ title, failure: { cause: trouble } });
  }
  if (rejections > 0 && lastRejection) {
    const title = `Tampering or damage: ${count(rejections, "rejection")} so far`;
    found.push({ title, failure: lastRejection });
  }
  return found.filter((it) => it !== null);
}

/**
 * Why the page or the feed does not go on.
 * @param {Reading} reading
 * @returns {{title: string, failure: Failure} | null}
 */
function stoppage({ setback, isLoaded, isHeld, silentSince, isConsoleSilent }) {
  if (setback?.kind === "denied") return { title: ACCESS_ENDED, ...setback };
  const title = isLoaded ? "New messages cannot be shown" : "This page cannot be loaded";
  if (setback) return { title, ...setback };
  if (isHeld) return null;
  const hint = "it goes on by itself once there is an answer";
  if (isConsoleSilent) return { title, failure: { cause: "the console does not answer", hint } };
  if (silentSince && !isLoaded) return { title, failure: { cause: "the broker does not answer", hint } };
  return null;
}

/**
 * How far a page has come, or which numbers it accounts for.
 * @param {Reading} reading
 * @param {string} noun
 */
export function extent(reading, noun) {
  const { isLoaded, progress, excerpt } = reading;
  if (!isLoaded && reading.isRunning) {
    if (!progress) return "";
    return `Looked at ${exact(progress.looked)} of ${count(progress.total, noun)}, and found ${exact(excerpt.length)}.`;
  }
  if (!excerpt.seqs || excerpt.seqs.start === excerpt.seqs.end) return "";
  const found = count(excerpt.length, isFiltered(reading.query.filters) ? `matching ${noun}` : noun);
  const rest = isLoaded ? "" : " The rest has not been looked at.";
  return `${found} in ${numbers(excerpt.seqs)}.${rest}`;
}

/**
 * Says that there is nothing, but only once every number where there could be something has been looked at.
 * @param {Reading} reading
 * @param {string} noun
 */
export function nothing({ isLoaded, excerpt, query, head }, noun) {
  if (!isLoaded || !head || !excerpt.seqs || excerpt.length > 0) return null;
  const { kind } = query.place;
  const hasSeenEarlier = kind === "after" || excerpt.seqs.start === 1;
  const hasSeenLater = kind === "before" || excerpt.seqs.end >= head.end_seq;
  if (!hasSeenEarlier || !hasSeenLater) return null;
  const which = { newest: "", at: "", before: "earlier ", after: "later " }[kind];
  if (isFiltered(query.filters)) return `No ${which}${noun} matches.`;
  return Math.max(head.end_seq, excerpt.seqs.end) === 1
    ? `No ${noun}s yet.`
    : `No ${which}${noun}s that you may read.`;
}

/**
 * Why the message that a jump asked for is not shown.
 * @param {Reading} reading
 */
export function miss({ outcome, query, head }) {
  if (!outcome || outcome === "readable" || query.place.kind !== "at" || !head) return null;
  const last = head.end_seq > 1 ? `which is at number ${exact(head.end_seq - 1)}` : "which is empty";
  const why = {
    rejected: "it has failed its checks",
    older_than_grant: "it is older than your grant",
    outside_grant: "it is outside your grant",
    expired: "it has expired",
    lost: "a restore has skipped that number",
    absent: `it is past the end of the log, ${last}`,
  };
  return `Number ${exact(query.place.seq)} cannot be shown: ${why[outcome]}.`;
}
