// The list of topics.

import { createTopic } from "../admin/topics.js";
import { button, h, heading, table } from "../dom.js";
import { exact, size, verbs } from "../format.js";
import { listCard } from "./list.js";
import { askButton } from "./requests.js";
import { markChip, topicAnchor } from "./words.js";

/** @param {Owner} owner */
export function topicsPage({ is_authority, zone }) {
  const titles = [
    "Topic",
    "Lock",
    "Messages",
    "Size",
    ...(is_authority ? ["Publishers", "Readers"] : ["You may"]),
  ];

  /** @param {TopicEntry} entry */
  function row({ name, mark, facts }) {
    const title = [topicAnchor(name), mark && [" ", markChip(mark)]];
    if (!facts) return [title, ...titles.slice(1).map(() => "–")];
    return [
      title,
      facts.lock,
      facts.messages === null ? "unknown" : exact(facts.messages),
      facts.bytes === null ? "unknown" : size(facts.bytes),
      ...(is_authority ? [exact(facts.publishers), exact(facts.subscribers)] : [verbs(facts.rights)]),
    ];
  }

  const list = listCard({
    title: "Topics",
    route: "topics",
    none: is_authority ? "No topics yet." : "This home knows of no grant of yours.",
    draw: (/** @type {TopicEntry[]} */ rows) => table("All topics", titles, rows.map(row)),
  });
  const top = is_authority
    ? heading("Topics", `The topics of ${zone}.`, button("Create a topic…", createTopic, { look: "primary" }))
    : heading("Topics", "The topics on which you have a grant.", askButton("", { subscribe: true }));
  return { title: "Topics", element: h("div.stack", top, list.element), update: list.update };
}
