// Keeping up with the server's list of sends.

import { call } from "../api.js";

const PAUSE_FIRST_MS = 100;
const BUSY_PAUSE_MAX_MS = 1000;
const IDLE_PAUSE_MAX_MS = 5000;

/** @typedef {(sends: OutboxSend[], isStale: boolean) => void} Listener */

/** @type {Map<string, Listener>} */
const listeners = new Map();
/** @type {OutboxSend[]} */
let sends = [];
let pauseMs = PAUSE_FIRST_MS;
let timer = 0;
let newestPoll = Symbol();

/** @param {OutboxSend} send */
export const isUnderWay = ({ state }) => state === "arriving" || state === "waiting";

/**
 * Has `listener` told of each list, in place of the last listener of that name.
 * @param {string} name
 * @param {Listener} listener
 */
export function listen(name, listener) {
  listeners.set(name, listener);
}

/** Asks for the list now, and then at growing intervals. */
export function refresh() {
  pauseMs = PAUSE_FIRST_MS;
  poll();
}

async function poll() {
  clearTimeout(timer);
  const thisPoll = (newestPoll = Symbol());
  if (document.hidden) return;
  const answer = await call("outbox/list").catch(() => null);
  if (thisPoll !== newestPoll) return;
  sends = answer ?? sends;
  pauseMs = Math.min(pauseMs * 1.5, sends.some(isUnderWay) ? BUSY_PAUSE_MAX_MS : IDLE_PAUSE_MAX_MS);
  timer = setTimeout(poll, pauseMs);
  for (const listener of listeners.values()) listener(sends, answer === null);
}

document.addEventListener("visibilitychange", refresh);
