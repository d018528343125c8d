// The buttons that move through a log. They stay in place when they have nothing to do, so that they keep the focus.

import { NO_FILTERS } from "./address.js";
import { button, h } from "../dom.js";

/** @import { Reading } from "./reading.js" */

/** @param {(query: LogQuery) => void} go */
export function pager(go) {
  const earlier = control();
  const later = control();
  const newest = control();
  const toggle = control();
  const more = control();

  /** @param {Reading | null} reading It is `null` if the address makes no sense. */
  function show(reading) {
    const filters = reading?.query.filters ?? NO_FILTERS;
    /** @param {LogPlace | null} place */
    const goTo = (place) => place && (() => go({ place, filters }));
    const earlierPlace = reading && placeBefore(reading);
    earlier.set("Earlier", goTo(earlierPlace));
    later.set("Later", goTo(reading && placeAfter(reading)));
    newest.set("Newest", goTo(reading?.follows ? null : { kind: "newest" }));
    more.set("Show earlier ones", goTo(earlierPlace));
    more.element.hidden = !earlierPlace;
    const { text, act } = reading ? toggleOf(reading) : { text: "Reload", act: null };
    toggle.set(text, act);
  }

  const element = h("div.actions", earlier.element, later.element, newest.element, toggle.element);
  return { element, footer: more.element, show };
}

function control() {
  /** @type {(() => void) | null} */
  let action = null;
  const element = button("", () => action?.(), { look: "small" });
  /**
   * @param {string} text
   * @param {(() => void) | null} act
   */
  function set(text, act) {
    action = act;
    if (element.textContent !== text) element.textContent = text;
    element.ariaDisabled = String(!act);
  }
  return { element, set };
}

/**
 * A page's two ends are not known while it is loading.
 * @param {Reading} reading
 */
const settledSeqs = ({ isLoaded, isHeld, excerpt }) => (isLoaded || isHeld ? excerpt.seqs : null);

/**
 * @param {Reading} reading
 * @returns {LogPlace | null}
 */
function placeBefore(reading) {
  const seqs = settledSeqs(reading);
  return seqs && seqs.start > 1 ? { kind: "before", seq: seqs.start } : null;
}

/**
 * @param {Reading} reading
 * @returns {LogPlace | null}
 */
function placeAfter(reading) {
  const seqs = settledSeqs(reading);
  if (!seqs || seqs.end >= reading.endSeq || (reading.follows && !reading.isHeld)) return null;
  return { kind: "after", seq: seqs.end - 1 };
}

/** @param {Reading} reading */
function toggleOf(reading) {
  const { setback, isHeld, isLoaded } = reading;
  const reload = () => reading.reload();
  const hold = () => reading.hold();
  if (setback && setback.kind !== "transient") return { text: "Try again", act: reload };
  if (!isLoaded) return isHeld ? { text: "Start again", act: reload } : { text: "Stop", act: hold };
  if (!reading.follows) return { text: "Reload", act: reload };
  return isHeld ? { text: "Resume", act: () => reading.resume() } : { text: "Pause", act: hold };
}
