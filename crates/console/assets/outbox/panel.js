// The outbox, which shows above every page.

import { button, card, fill, h, refocus, view } from "../dom.js";
import { clear, report, row } from "./row.js";
import { listen, refresh } from "./sends.js";
import { statusOf } from "./status.js";

/** Of the sends that have ended well, this many of the newest show until the user asks for all. */
const ENDED_SHOWN = 2;

/** @param {OutboxSend} send */
const hasEndedWell = ({ state, wants_cancel }) =>
  state === "cancelled" || (state === "stored" && !wants_cancel);

/**
 * Draws the outbox in `element`, and keeps it up to date.
 * @param {HTMLElement} element
 */
export function showOutbox(element) {
  const summary = h("p.quiet", { "aria-live": "polite" });
  const buttons = h("div.actions");
  const list = h("ul");
  const panel = card("Outbox", [summary, buttons], list);
  /** @type {Map<string, ReturnType<typeof row>>} */
  let rows = new Map();
  /** @type {string[]} */
  let endedIds = [];
  let showsAll = false;

  const showSummary = view(summary, (/** @type {string} */ text) => text);
  const showButtons = view(buttons, (/** @type {boolean} */ hasEnded, /** @type {string | false} */ fold) => [
    fold && button(fold, toggle, { look: "small" }),
    hasEnded && button("Clear finished", clearEnded, { look: "small" }),
  ]);

  function toggle() {
    showsAll = !showsAll;
    refresh();
  }

  function clearEnded() {
    clear(endedIds).catch((failure) => report(failure, "Clear finished"));
  }

  /**
   * @param {OutboxSend[]} sends
   * @param {boolean} isStale
   */
  function draw(sends, isStale) {
    const focused = document.activeElement;
    const newestFirst = sends.toReversed();
    const ended = newestFirst.filter(hasEndedWell);
    endedIds = ended.map(({ id }) => id);
    const shown = [
      ...newestFirst.filter((send) => !hasEndedWell(send)),
      ...ended.slice(0, showsAll ? undefined : ENDED_SHOWN),
    ];
    showSummary(summarise(sends, isStale));
    showButtons(ended.length > 0, ended.length > ENDED_SHOWN && (showsAll ? "Show fewer" : "Show all"));
    drawRows(shown);
    panel.hidden = sends.length === 0;
    if (focused && focused !== document.activeElement) refocus(focused, list);
  }

  /** @param {OutboxSend[]} shown */
  function drawRows(shown) {
    const order = [...rows.keys()].join();
    rows = new Map(shown.map(({ id }) => [id, rows.get(id) ?? row()]));
    for (const send of shown) rows.get(send.id)?.update(send);
    if (order === [...rows.keys()].join()) return;
    fill(
      list,
      Array.from(rows.values(), (it) => it.element),
    );
  }

  panel.hidden = true;
  fill(element, panel);
  listen("panel", draw);
  refresh();
}

/**
 * @param {OutboxSend[]} sends
 * @param {boolean} isStale
 */
function summarise(sends, isStale) {
  const groups = Map.groupBy(sends, (send) => statusOf(send).word.toLowerCase());
  const counts = Array.from(groups, ([word, group]) => `${group.length}\u00a0${word}`).join(" · ");
  return isStale ? `${counts}, when the console last answered` : counts;
}
