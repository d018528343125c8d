// Handing sends to the console's server. Once it has answered, they no longer depend on this page.

import { AWAY, call, post } from "../api.js";
import { refresh } from "./sends.js";

/** @type {Failure} */
const UNKNOWN = {
  cause: "the console does not answer, so it is unknown whether the outbox has this",
  hint: "sending it again as it is, from here or from a restarted console, is safe",
};

/** @type {Failure} */
const FILES_UNKNOWN = {
  cause: "a file cannot be read, or the console does not answer",
  hint: "the outbox lists each file that it has; any other was not sent",
};

let underWay = 0;

addEventListener("beforeunload", (event) => underWay > 0 && event.preventDefault());

/** 128 random bits in hexadecimal. */
export function drawId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * @param {string} route
 * @param {Blob | string} body
 * @param {Failure} unanswered What a lost answer means.
 * @returns {Promise<OutboxAccepted>}
 */
async function handOver(route, body, unanswered) {
  underWay += 1;
  refresh();
  try {
    const response = await post(`outbox/${route}`, body);
    return await response.json().catch(() => Promise.reject(AWAY));
  } catch (failure) {
    throw failure === AWAY ? unanswered : failure;
  } finally {
    underWay -= 1;
    refresh();
  }
}

/**
 * @param {string} id
 * @param {OutboxLabels} labels
 * @param {string} text
 */
export function handText(id, labels, text) {
  const payload = new Blob([text]);
  const head = { ...labels, parts: [{ id, name: null, bytes: payload.size }] };
  return handOver("message", new Blob([JSON.stringify(head), "\n", payload]), UNKNOWN);
}

/**
 * One request names all the files first, so that the server can report each that a reload cuts off. The browser reads
 * them from disk as it goes.
 * @param {OutboxLabels} labels
 * @param {File[]} files
 */
export async function handFiles(labels, files) {
  const head = { ...labels, parts: files.map(({ name, size }) => ({ id: drawId(), name, bytes: size })) };
  underWay += 1;
  await call("outbox/check", head).finally(() => (underWay -= 1));
  return handOver("message", new Blob([JSON.stringify(head), "\n", ...files]), FILES_UNKNOWN);
}

/**
 * @param {string} id
 * @param {string} topic
 * @param {string[][]} values
 */
export const handReading = (id, topic, values) =>
  handOver("reading", JSON.stringify({ id, topic, values }), UNKNOWN);
