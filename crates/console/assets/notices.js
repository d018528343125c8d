// Saying how things went. The tray outlives a page, as transfers do.

import { button, fill, h, part, prose } from "./dom.js";
import { sentence } from "./format.js";

const NOTICES_MAX = 4;
const LINGER_MS = 6000;
const tray = part("tray");

/**
 * @param {unknown} thrown A `Failure`, or an `Error` of the page's own.
 * @param {string} [title]
 */
export function problem(thrown, title) {
  const { cause, hint } =
    thrown instanceof Error ? { cause: thrown.message } : /** @type {Failure} */ (thrown);
  return h(
    "div.problem",
    title && h("strong", title),
    h("p", prose(cause)),
    hint && h("p.quiet", prose(hint)),
  );
}

/**
 * @param {HTMLElement} notice
 * @param {Content} content
 * @param {{stays: boolean}} options
 */
function settle(notice, content, { stays }) {
  const dismiss = button("×", () => notice.remove(), { look: "bare", label: "Dismiss" });
  fill(notice, content, dismiss);
  notice.classList.add("settled");
  [...tray.querySelectorAll(".settled:not(.failed)")].slice(0, -NOTICES_MAX).forEach((old) => old.remove());
  if (!stays) setTimeout(() => notice.remove(), LINGER_MS);
}

/**
 * Several lines hold a warning, and stay until they are dismissed.
 * @param {string[]} lines
 */
export function tell(...lines) {
  const paragraphs = lines.map((line) => h("p", prose(line)));
  settle(tray.appendChild(h("div.notice")), h("div", paragraphs), { stays: lines.length > 1 });
}

/**
 * Shows a failure until it is dismissed.
 * @param {unknown} failure
 * @param {string} title
 */
export function tellFailure(failure, title) {
  settle(tray.appendChild(h("div.notice.failed")), problem(failure, title), { stays: true });
}

/**
 * Shows a bar until `work`, which is given a function that moves it, returns some words or fails.
 * @param {{title: string, failedTitle: string}} options
 * @param {(move: (fraction: number) => void) => Promise<string>} work
 */
export async function transfer({ title, failedTitle }, work) {
  const bar = h("progress", { "aria-label": title });
  const notice = tray.appendChild(h("div.notice", h("div", h("p", title), bar)));
  try {
    settle(notice, h("p", sentence(await work((fraction) => (bar.value = fraction)))), { stays: false });
  } catch (failure) {
    notice.classList.add("failed");
    settle(notice, problem(failure, failedTitle), { stays: true });
  }
}
