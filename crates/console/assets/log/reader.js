// The part of a topic's page that shows what has been published. It shows whatever the address asks for.

import { addressOf, queryOfAddress } from "./address.js";
import { fill, h } from "../dom.js";
import { panel } from "./panel.js";
import { place } from "../place.js";
import { Reading } from "./reading.js";

const DRAW_MS = 50;

/**
 * The page calls `update` after each look at the zone, and `close` when it is left or the right to read has ended.
 * @param {TopicShape} topic
 * @returns {{element: HTMLElement, update: (log: TopicLog) => void, close: () => void}}
 */
export function reader(topic) {
  const { path } = place();
  const listeners = new AbortController();
  let shown = panel(topic.name, Boolean(topic.aggregate), go);
  const element = h("div", shown.element);
  /** @type {Reading | null} */
  let reading = null;
  let timer = 0;

  /** @param {LogQuery} query */
  function go(query) {
    const address = addressOf(query);
    if (address === location.hash) open();
    else location.assign(address);
    if (element.getBoundingClientRect().top < 0) element.scrollIntoView();
  }

  function open() {
    if (listeners.signal.aborted) return;
    reading?.hold();
    reading = null;
    const query = queryOfAddress();
    if ("cause" in query) return shown.drawBadAddress(query);
    shown.showFilters?.(query.filters);
    reading = new Reading(topic.name, query, () => (timer ||= setTimeout(draw, DRAW_MS)));
    reading.resume();
    draw();
  }

  function draw() {
    clearTimeout(timer);
    timer = 0;
    if (!reading) return;
    // A topic that is made again may have another lock.
    if (reading.head && reading.head.is_aggregate !== shown.isAggregate) {
      shown = panel(topic.name, reading.head.is_aggregate, go);
      shown.showFilters?.(reading.query.filters);
      fill(element, shown.element);
    }
    shown.draw(reading);
  }

  /** @param {TopicLog} log */
  function update(log) {
    reading?.handleListing(log);
  }

  function close() {
    listeners.abort();
    reading?.hold();
    draw();
    reading = null;
    shown.drawClosed();
  }

  /** Other parts of the page keep their own names in the address's query. */
  function handleAddress() {
    const isSame = JSON.stringify(queryOfAddress()) === JSON.stringify(reading?.query);
    if (place().path === path && !isSame) open();
  }

  const { signal } = listeners;
  addEventListener("hashchange", handleAddress, { signal });
  document.addEventListener("visibilitychange", () => reading?.handleVisibility(), { signal });
  open();
  return { element, update, close };
}
