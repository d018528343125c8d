// Reading a topic into a list of bounded length: live, paused, or an earlier stretch of it.

import { stream } from "../api.js";
import { button, card, chip, h, view } from "../dom.js";
import { count, exact, size } from "../format.js";
import { problem } from "../notices.js";

/** A page that is further behind than this skips to the newest messages. */
const LAG_MAX = 2000;
const DRAW_MS = 100;

/** `display` is `{title, length, element, draw(events)}`, and gets at most `length` events, oldest first. */
export function follow(name, display) {
  const [status, alert, controls] = [
    h("span", { role: "status" }),
    h("div", { role: "alert" }),
    h("div.actions"),
  ];
  let log, events, from, position, before, running, timer, ended, lastFault;
  let [isPaused, isAttached, faults] = [false, false, 0];

  const showStatus = view(status, chip);
  const showAlert = view(alert, () => [
    ended && problem(ended, ended.is_denial ? "Your access to this topic has ended" : "The feed has stopped"),
    lastFault && problem(lastFault, `Tampering or damage: ${count(faults, "rejection")} so far`),
  ]);
  const showControls = view(controls, (hasEarlier, isLive) => [
    hasEarlier && button("Earlier", earlier, { look: "small" }),
    isLive
      ? button(isPaused ? "Resume" : "Pause", toggle, { look: "small" })
      : button(ended ? "Try again" : "Newest", newest, { look: "small" }),
  ]);

  const oldest = () =>
    events.length < display.length ? from : (events[0].seq ?? events[0].seqs?.start ?? from);

  function draw() {
    timer = null;
    display.draw(events);
    if (ended) showStatus("Stopped", "bad");
    else if (before) showStatus(`Numbers ${exact(from)} to ${exact(before - 1)}`);
    else if (isPaused) showStatus("Paused");
    else showStatus(...(isAttached ? ["Live", "good"] : ["Connecting", "warn"]));
    showAlert(ended, faults);
    showControls(!ended && oldest() > (log.first_seq ?? 1), !ended && !before, isPaused, Boolean(ended));
  }

  function take(event) {
    if (event.kind === "ended") throw event.failure;
    // Each new stream repeats these.
    if (event.kind === "incomplete")
      events = events.filter((it) => it.kind !== event.kind || it.publisher !== event.publisher);
    if (event.kind === "rejected") [faults, lastFault] = [faults + 1, event.failure];
    position = Math.max(position, event.seqs?.end ?? (event.seq ?? 0) + 1);
    if (events.push(event) > display.length) events.shift();
  }

  /** A hidden tab lets go of its stream, since a browser has only six connections for all of them. */
  async function run() {
    running?.abort();
    const { signal } = (running = new AbortController());
    isAttached = false;
    draw();
    if (isPaused || ended || document.hidden) return;
    try {
      for await (const news of stream("log/feed", { topic: name, from: position, before }, signal)) {
        if (signal.aborted) return;
        isAttached = true;
        news.forEach(take);
        timer ??= setTimeout(draw, DRAW_MS);
      }
    } catch (failure) {
      if (signal.aborted) return;
      ended = failure;
      draw();
    }
  }

  /** The number that lies `count` messages before `end`. What restores have skipped does not count. */
  function stepBack(end, count) {
    let start = end - count;
    for (const lost of [...(log.lost ?? [])].reverse())
      if (start < lost.end && lost.start < end) start -= Math.min(lost.end, end) - lost.start;
    return Math.max(1, start);
  }

  function show(end, isLive) {
    position = from = stepBack(end, display.length);
    [events, before, isPaused, ended] = [[], isLive ? null : end, false, null];
    run();
  }

  const newest = () => show(log.next_seq ?? 1, true);
  const earlier = () => show(oldest(), false);

  function toggle() {
    isPaused = !isPaused;
    run();
    controls.lastChild.focus();
  }

  function update(topic) {
    log = topic;
    if (!events || (!before && !isPaused && !ended && position < stepBack(log.next_seq, LAG_MAX))) newest();
  }

  function close() {
    running?.abort();
    document.removeEventListener("visibilitychange", run);
  }

  document.addEventListener("visibilitychange", run);
  return { element: card(display.title, [status, controls], alert, display.element), update, close };
}

/** In words, an event that is neither a message nor a window. */
export function remark({ kind, seqs, failure, publisher, bytes }) {
  const { start, end } = seqs ?? {};
  const range =
    seqs && (end - start === 1 ? `number ${exact(start)}` : `numbers ${exact(start)} to ${exact(end - 1)}`);
  const words = {
    rejected: () => [chip("Rejected", "bad"), `${end > start ? `Skipped ${range}: ` : ""}${failure.cause}`],
    expired: () => [chip("Expired", "warn"), `Retention has removed ${range}.`],
    not_granted: () => [chip("Not granted"), `Your grant does not cover ${range}.`],
    lost: () => [
      chip("Lost", "warn"),
      `The broker was restored. Any messages from ${exact(start)} on are lost, and the numbers go on at ${exact(end)}.`,
    ],
    repeated: () => [chip("Repeated"), `Left out ${range}, published again after a restore.`],
    incomplete: () => [
      chip("Incomplete", "warn"),
      `A large message of ${publisher} was unfinished at ${size(bytes)}. It appears here if it is finished.`,
    ],
  };
  const [label, text] = words[kind]();
  return h("li.remark", label, h("span", text));
}
