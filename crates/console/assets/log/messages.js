// A topic's messages, newest first.

import { download } from "./download.js";
import { button, chip, empty, h } from "../dom.js";
import { remark } from "./follow.js";
import { size, time } from "../format.js";

const TAGS_MAX = 16;

export function messages(topic) {
  const [list, none, rows] = [h("ol.messages"), empty("No messages to show."), new Map()];

  /** Rows that stay are not touched, so that they keep the focus and the selection. */
  function draw(events) {
    const kept = new Set(events);
    for (const [event, row] of rows) {
      if (!kept.has(event) && rows.delete(event)) row.remove();
    }
    for (const event of events.filter((it) => !rows.has(it))) {
      rows.set(event, event.kind === "message" ? message(topic, event) : remark(event));
      list.prepend(rows.get(event));
    }
    none.hidden = events.length > 0;
  }

  return { title: "Messages", length: 100, element: [list, none], draw };
}

/** What the signatures prove is on the first line, and nothing that the publisher wrote is. */
function message(topic, event) {
  const sender = h(
    "p.sender",
    h("strong", event.publisher),
    h("span.verified", `verified, zone ${event.zone}`),
    event.is_late && chip("late", "warn"),
    h("span.when", h("time", { datetime: event.time }, time(event.time)), ` · #${event.seq}`),
  );
  const tags = [
    ...(event.subject === null ? [] : [[event.subject, "accent"]]),
    ...event.attributes.map(([name, value]) => [`${name}=${value}`, "outline"]),
    ...event.headers.slice(0, TAGS_MAX).map(([key, value]) => [`${key}: ${value}`]),
    ...(event.headers.length > TAGS_MAX ? [[`${event.headers.length - TAGS_MAX} more headers`]] : []),
  ];
  const text = event.text !== null && h("p.text", event.text || h("i.quiet", "empty"), event.is_cut && "…");
  const labels =
    tags.length > 0 &&
    h(
      "p.chips",
      tags.map((tag) => chip(...tag)),
    );
  return h("li.message", sender, text, (!text || event.is_cut) && payload(topic, event), labels);
}

function payload(topic, event) {
  const name = event.name ?? (event.is_cut ? "The whole text" : "Data");
  const save = button("Download", () => download(topic, event), {
    look: "small",
    label: `Download message ${event.seq}`,
  });
  return h("p.file", h("bdi", name), h("span.quiet", size(event.size)), save);
}
