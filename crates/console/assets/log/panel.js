// The card that shows a reading: its state, its controls and its entries.

import { NO_FILTERS } from "./address.js";
import { card, chip, empty, h, view } from "../dom.js";
import { jumpForm, searchForm } from "./finder.js";
import { messages } from "./messages.js";
import { problem } from "../notices.js";
import { pager } from "./pager.js";
import { unfinished } from "./remarks.js";
import { windows } from "./windows.js";
import * as words from "./words.js";

/** @import { Reading } from "./reading.js" */

/**
 * @param {string} topic
 * @param {boolean} isAggregate
 * @param {(query: LogQuery) => void} go
 */
export function panel(topic, isAggregate, go) {
  const display = isAggregate ? windows() : messages(topic);
  const search = isAggregate ? null : searchForm(go);
  const buttons = pager(go);
  const status = h("span", { role: "status" });
  const alert = h("div", { role: "alert" });
  const extent = h("p.quiet.extent");
  const bar = h("progress", { "aria-label": "How much has been looked at" });
  const uploads = h("ul.messages");
  const nothing = h("div.nothing", { "aria-live": "polite" });

  const showStatus = view(status, chip);
  const showExtent = view(extent, (/** @type {string} */ text) => text);
  const showUploads = view(uploads, (/** @type {LogUpload[]} */ all) => all.map(unfinished));
  const showNothing = view(nothing, (/** @type {string | null} */ text) => text && empty(text));
  const showAlert = view(alert, drawAlert);

  /** @param {Reading} reading */
  function draw(reading) {
    const { text, tone } = words.status(reading);
    const { place } = reading.query;
    const progress = !reading.isLoaded && reading.isRunning && reading.progress;
    showStatus(text, tone);
    showAlert(words.problems(reading), words.miss(reading));
    showExtent(words.extent(reading, display.noun));
    showUploads([...reading.uploads.values()]);
    showNothing(words.nothing(reading, display.noun));
    bar.hidden = !progress;
    if (progress) bar.value = progress.looked / Math.max(progress.total, 1);
    buttons.show(reading);
    display.draw(reading.excerpt.entries, place.kind === "at" ? place.seq : null);
  }

  /** @param {Failure} failure */
  function drawBadAddress(failure) {
    showStatus("Stopped", "bad");
    showAlert([{ title: "This page cannot be loaded", failure }], null);
    showExtent("");
    showUploads([]);
    showNothing(null);
    bar.hidden = true;
    buttons.show(null);
    display.draw([], null);
    search?.show(NO_FILTERS);
  }

  /**
   * A closed reader stays in sight only if the right to read has ended. What has been read stays too,
   * without the controls that would read more.
   */
  function drawClosed() {
    showStatus("Stopped", "bad");
    showAlert([{ title: words.ACCESS_ENDED, failure: { cause: "nothing more is shown here" } }], null);
    for (const part of [finder, buttons.element, buttons.footer]) part.hidden = true;
  }

  const finder = h("div.finder", search?.element, jumpForm(go), search?.scope);
  const body = [finder, alert, extent, bar, uploads, display.element, nothing, buttons.footer];
  const element = card(display.title, [status, buttons.element], body);
  element.classList.add("reader");
  return { element, isAggregate, draw, drawBadAddress, drawClosed, showFilters: search?.show };
}

/**
 * @param {{title: string, failure: Failure}[]} problems
 * @param {string | null} miss
 */
const drawAlert = (problems, miss) => [
  problems.map(({ title, failure }) => problem(failure, title)),
  miss && h("p.miss", miss),
];
