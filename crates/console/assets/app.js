// The frame around the pages: which page is open, and keeping up with the zone.

import { call, takeToken } from "./api.js";
import { fill, part, view } from "./dom.js";
import { showBanners } from "./frame/banners.js";
import { showJobs } from "./frame/jobs.js";
import { showNav, showOwner } from "./frame/nav.js";
import { firstPath, pageAt } from "./frame/pages.js";
import { problem } from "./notices.js";
import { showOutbox } from "./outbox/panel.js";
import { place } from "./place.js";

const POLL_MS = 1500;
/** The server answers from what it knows, so after this long it is not known to be running. */
const SILENCE_MS = 15_000;

/** @type {ZoneStatus | undefined} */
let status;
/** @type {{path: string, page: Page} | undefined} */
let open;
/** @type {AbortController | undefined} */
let polling;
let timer = 0;

/** @type {(failure: unknown, title: string) => void} */
const showTrouble = view(part("trouble"), (failure, title) => Boolean(failure) && problem(failure, title));

/**
 * Opens the page of the present address, unless it is open.
 * @param {ZoneStatus} known
 */
function currentPage(known) {
  if (open?.path === place().path) return open.page;
  open?.page.close?.();
  let page = pageAt(place().path, known.owner);
  if (!page) {
    history.replaceState(null, "", firstPath(known));
    page = /** @type {Page} */ (pageAt(place().path, known.owner));
  }
  open = { path: place().path, page };
  document.title = `${page.title} · ${known.owner.name} · Veilbus`;
  fill(part("page"), page.element);
  return page;
}

/** @param {AbortSignal} signal */
async function look(signal) {
  /** @type {ZoneStatus} */
  const found = await call("zone/status", null, AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)]));
  status = found;
  const page = currentPage(found);
  showOwner(found.owner, found.is_connected);
  showNav(found, place().path);
  showBanners(found);
  showJobs(found.jobs);
  await page.update();
}

async function poll() {
  clearTimeout(timer);
  polling?.abort();
  polling = new AbortController();
  const { signal } = polling;
  const failure = await look(signal).catch((cause) => cause);
  if (signal.aborted) return;
  showTrouble(failure, status ? "This page may be out of date" : "Nothing can be shown");
  // What was known to work no longer is.
  document.body.classList.toggle("stale", Boolean(failure));
  if (failure && status) showOwner(status.owner, null);
  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", () => {
  if (takeToken()) return location.reload();
  if (status && open?.path !== place().path) {
    currentPage(status);
    part("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  poll();
});
addEventListener("stale", poll);
document.addEventListener("visibilitychange", () => document.hidden || poll());
// A file that misses its form must not take the page's place.
for (const kind of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(kind, (event) => {
    const isForInput = event.target instanceof HTMLInputElement && event.target.type === "file";
    if (event.dataTransfer?.types.includes("Files") && !isForInput) event.preventDefault();
  });
}
part("skip").addEventListener("click", () => part("main").focus());
takeToken();
showOutbox(part("outbox"));
poll();
