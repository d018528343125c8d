// Having the server carry out one of the authority's actions, and telling how it went.

import { call } from "../api.js";
import { tell } from "../notices.js";
import { showToken } from "./token.js";

/** The jobs that this tab tells of by itself, or has told of. @type {Set<string>} */
const watched = new Set();

/** @param {AdminJob} job */
export const isWatched = ({ id }) => watched.has(id);

/**
 * For a dialog's `submit`. If the dialog is closed first, the frame shows the job from then on.
 * @param {string} title
 * @param {{action: string} & Record<string, unknown>} action
 * @param {AbortSignal} closed
 */
export async function act(title, action, closed) {
  const id = crypto.randomUUID();
  const handOver = () => watched.delete(id);
  watched.add(id);
  closed.addEventListener("abort", handOver);
  /** @type {AdminJob} */
  let job;
  try {
    // A browser has six connections, so a job that nobody watches must not keep one.
    job = await call("admin/act", { id, title, action }, closed);
  } catch (thrown) {
    handOver();
    const failure = /** @type {Failure} */ (thrown);
    if (!failure.is_unanswered) throw failure;
    if (closed.aborted) return;
    throw { ...failure, cause: `${failure.cause}, so it is unknown whether this was done` };
  } finally {
    closed.removeEventListener("abort", handOver);
  }
  if (job.state !== "failed") return report(job);
  dismiss(job);
  throw job.failure;
}

/**
 * Tells of a job that has been saved. What is not in force stays marked for as long as that is so.
 * @param {AdminJob} job
 */
export function report(job) {
  watched.add(job.id);
  if (job.token) {
    showToken(job, () => dismiss(job));
    return;
  }
  dismiss(job);
  if (job.failure) tell(...job.lines, `${job.title}: ${job.failure.cause}`);
  else tell(...job.lines);
}

/**
 * If this does not get through, the job shows again after a reload.
 * @param {AdminJob} job
 */
export const dismiss = ({ id }) => call("admin/dismiss", id).catch(() => {});
