// A topic's messages, newest first.

import { addressOf, jumpTo } from "./address.js";
import { button, chip, h } from "../dom.js";
import { download } from "./download.js";
import { isRemark } from "./excerpt.js";
import { size, time } from "../format.js";
import { remark } from "./remarks.js";

const TAGS_MAX = 16;

/** @type {Record<LogHit["part"], string>} */
const PART_NAMES = {
  payload: "the contents",
  name: "the file name",
  subject: "the subject",
  header: "a header",
  attribute: "an attribute",
  sender: "the sender",
};

/**
 * @param {string} topic
 * @returns {LogDisplay}
 */
export function messages(topic) {
  const list = h("ol.messages");
  /** @type {Map<LogEntry, HTMLElement>} */
  const rows = new Map();

  /**
   * Rows that stay are not touched, so that they keep the focus and the selection.
   * @type {LogDisplay["draw"]}
   */
  function draw(entries, marked) {
    const kept = new Set(entries);
    for (const [entry, row] of rows) {
      if (!kept.has(entry) && rows.delete(entry)) row.remove();
    }
    let below = null;
    let markedRow = null;
    for (const entry of entries) {
      if (entry.kind === "window") continue;
      let row = rows.get(entry);
      if (!row) {
        row = isRemark(entry) ? remark(entry) : message(topic, entry);
        rows.set(entry, list.insertBefore(row, below));
        if (!isRemark(entry) && entry.seq === marked) markedRow = row;
      }
      below = row;
    }
    if (markedRow) mark(markedRow);
  }

  return { title: "Messages", noun: "message", element: list, draw };
}

/** @param {HTMLElement} row */
function mark(row) {
  row.ariaCurrent = "true";
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

/**
 * What the signatures prove is on the first line, and nothing that the publisher wrote is.
 * @param {string} topic
 * @param {LogMessage} entry
 */
function message(topic, entry) {
  const link = h("a", { href: addressOf(jumpTo(entry.seq)) }, `#${entry.seq}`);
  const sender = h(
    "p.sender",
    h("strong", entry.publisher),
    h("span.verified", `verified, zone ${entry.zone}`),
    entry.is_late && chip("late", "warn"),
    h("span.when", h("time", { datetime: entry.time }, time(entry.time)), " · ", link),
  );
  return h("li.message", sender, body(topic, entry), labels(entry));
}

/**
 * A text in which a search has found something is shown from around that place.
 * @param {string} topic
 * @param {LogMessage} entry
 */
function body(topic, entry) {
  const { text, hit, is_cut } = entry;
  const file = (text === null || is_cut) && payload(topic, entry);
  if (text !== null && hit?.part === "payload") return [h("p.text", highlighted(hit)), file];
  return [
    text !== null && h("p.text", text || h("i.quiet", "empty"), is_cut && "…"),
    file,
    hit && h("p.hit", h("span.quiet", `Found in ${PART_NAMES[hit.part]}: `), h("bdi", highlighted(hit))),
  ];
}

/** @param {LogHit} hit */
const highlighted = ({ before, text, after }) => [before, h("mark", text), after];

/** @param {LogMessage} entry */
function labels({ subject, attributes, headers }) {
  const tags = [
    ...(subject === null ? [] : [chip(subject, "accent")]),
    ...attributes.map(([name, value]) => chip(`${name}=${value}`, "outline")),
    ...headers.slice(0, TAGS_MAX).map(([key, value]) => chip(`${key}: ${value}`)),
  ];
  if (headers.length > TAGS_MAX) tags.push(chip(`${headers.length - TAGS_MAX} more headers`));
  return tags.length > 0 && h("p.chips", tags);
}

/**
 * @param {string} topic
 * @param {LogMessage} entry
 */
function payload(topic, entry) {
  const name = entry.name ?? (entry.is_cut ? "The whole text" : "Data");
  const save = button("Download", () => download(topic, entry), {
    look: "small",
    label: `Download message ${entry.seq}`,
  });
  return h("p.file", h("bdi", name), h("span.quiet", size(entry.size)), save);
}
