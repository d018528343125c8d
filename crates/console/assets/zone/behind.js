// The publishers of a topic that have not yet confirmed its last revocation.

import { call } from "../api.js";
import { h, view } from "../dom.js";
import { count } from "../format.js";
import { banner } from "../frame/banner.js";

const NAMED_MAX = 20;
/** The server checks a signature of each publisher, so it is asked less often than for the rest of the page. */
const PAUSE_MS = 4000;

/** @param {string} topic */
export function publishersBehind(topic) {
  const element = h("div");
  const show = view(element, draw);
  let isAsking = false;
  let last = { epoch: 0, time: 0 };

  /**
   * The answer takes a call to the broker, so the page does not wait for it.
   * @param {TopicFacts} facts
   */
  function update({ epoch }) {
    if (isAsking || (epoch === last.epoch && performance.now() - last.time < PAUSE_MS)) return;
    isAsking = true;
    call("zone/behind", topic)
      .then(show, () => show(null))
      .finally(() => {
        isAsking = false;
        last = { epoch, time: performance.now() };
      });
  }

  return { element, update };
}

/** @param {string[] | null} publishers */
function draw(publishers) {
  if (!publishers) return h("p.quiet", "It is unknown whether the publishers have seen the last revocation.");
  if (publishers.length === 0) return null;
  const rest = publishers.length - NAMED_MAX;
  const names = publishers.slice(0, NAMED_MAX).join(", ") + (rest > 0 ? ` and ${count(rest, "other")}` : "");
  const about =
    "They have signed nothing in the current epoch. If one stays here after it has published, the broker is " +
    "hiding the revocation from it.";
  const title = `${count(publishers.length, "publisher")} yet to confirm the last revocation`;
  return banner("warn", title, [h("p", names), h("p.quiet", about)]);
}
