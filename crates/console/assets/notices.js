// Saying how things went. The tray outlives a page, as transfers do.

import { button, fill, h, prose } from "./dom.js";
import { sentence } from "./format.js";

const NOTICES_MAX = 4;
const LINGER_MS = 6000;
const tray = document.getElementById("tray");

export function problem({ cause, hint, message }, title) {
  return h(
    "div.problem",
    title && h("strong", title),
    h("p", prose(cause ?? message)),
    hint && h("p.quiet", prose(hint)),
  );
}

function settle(notice, content, { stays }) {
  fill(
    notice,
    content,
    button("×", () => notice.remove(), { look: "bare", label: "Dismiss" }),
  );
  notice.classList.add("settled");
  [...tray.querySelectorAll(".settled:not(.failed)")].slice(0, -NOTICES_MAX).forEach((old) => old.remove());
  if (!stays) setTimeout(() => notice.remove(), LINGER_MS);
}

/** Several lines hold a warning, and stay until they are dismissed. */
export function tell(...lines) {
  const content = h(
    "div",
    lines.map((line) => h("p", prose(line))),
  );
  settle(tray.appendChild(h("div.notice")), content, { stays: lines.length > 1 });
}

/** Shows a bar until `work`, which is given a function that moves it, returns some words or fails. */
export async function transfer({ title, failedTitle, cancel }, work) {
  const bar = h("progress", { "aria-label": title });
  const stop = cancel && button("Cancel", cancel, { look: "small", label: `Cancel: ${title}` });
  const notice = tray.appendChild(h("div.notice", h("div", h("p", title), bar), stop));
  try {
    settle(notice, h("p", sentence(await work((fraction) => (bar.value = fraction)))), { stays: false });
  } catch (failure) {
    notice.classList.add("failed");
    settle(notice, problem(failure, failedTitle), { stays: true });
  }
}
