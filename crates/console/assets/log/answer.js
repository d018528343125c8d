// Listening to one answer of the server's. That has a line twice a second, so a silence means that it is stuck.

import { AWAY, stream } from "../api.js";

const DOUBT_MS = 3000;
const GIVE_UP_MS = 15000;

/**
 * Passes each line to `take`, until that aborts `signal`. An answer that ends before then, or stays silent, is a
 * failure. `doubt` is called when a silence begins to matter.
 * @param {string} route
 * @param {unknown} body
 * @param {{signal: AbortSignal, take: (line: LogLine) => void, doubt: () => void}} listener
 */
export async function listen(route, body, { signal, take, doubt }) {
  const patience = new AbortController();
  /** @type {number[]} */
  let timers = [];
  function wait() {
    timers.forEach(clearTimeout);
    timers = [setTimeout(doubt, DOUBT_MS), setTimeout(() => patience.abort(), GIVE_UP_MS)];
  }
  try {
    wait();
    for await (const lines of stream(route, body, AbortSignal.any([signal, patience.signal]))) {
      wait();
      for (const line of lines) {
        if (signal.aborted) return;
        take(line);
      }
    }
    throw AWAY;
  } catch (failure) {
    if (!signal.aborted) throw failure;
  } finally {
    timers.forEach(clearTimeout);
  }
}
