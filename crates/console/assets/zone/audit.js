// The audit: what the authority has signed, newest first.

import { nameBox } from "../admin/name-box.js";
import { chip, h, heading, prose, table, view } from "../dom.js";
import { checkbox, field, input, option } from "../forms.js";
import { place } from "../place.js";
import { bind, listCard } from "./list.js";

const TITLES = ["When", "Action", "Who", "Topic", "Detail", "Statement"];

/** @param {Owner} owner */
export function auditPage({ is_authority }) {
  const member = is_authority ? nameBox(["teams", "members"]) : input();
  const topic = nameBox(["topics"]);
  const action = h("select");
  const from = input({ type: "date" });
  const to = input({ type: "date" });
  const unconfirmed = checkbox();
  const controls = { member, topic, action, from, to, unconfirmed };
  const setters = Object.entries(controls).map(([key, control]) => bind(control, key));
  const note = h("div");

  const showActions = view(action, (/** @type {string[]} */ actions) => [
    h("option", { value: "" }, "any"),
    actions.map((name) => h("option", name)),
  ]);
  const showNote = view(note, (/** @type {string | null} */ name) => {
    return name && h("p.problem", `Nothing in the audit concerns ${name}. Check the name.`);
  });
  const filters = h(
    "div.fields",
    field("Member or @team", member),
    field("Topic", topic),
    field("Action", action),
    field("From", from),
    field("To", to),
    is_authority && option("Not in force", unconfirmed),
  );
  const list = listCard({
    title: "Entries",
    route: "audit",
    above: [filters, note],
    wanted: () => ({
      member: member.value,
      topic: topic.value,
      action: place().query.get("action") ?? "",
      from_s: midnight(from, 0),
      until_s: midnight(to, 1),
      is_unconfirmed: unconfirmed.checked,
    }),
    none: "Nothing matches.",
    draw: (/** @type {AuditEntry[]} */ rows) => table("The audit's entries", TITLES, rows.map(row)),
  });
  const setControls = () => setters.forEach((set) => set());

  async function update() {
    setControls();
    /** @type {AuditPage | undefined} */
    const answer = await list.update();
    if (!answer) return;
    showActions(answer.actions);
    showNote(answer.unknown);
    setControls();
  }

  const about = is_authority
    ? "Every step that the authority has signed, dated by its clock."
    : "What the authority has signed on the topics that this home knows, dated by its clock.";
  return { title: "Audit", element: h("div.stack", heading("Audit", about), list.element), update };
}

/**
 * The start of a day in this machine's time zone, in seconds since 1970.
 * @param {HTMLInputElement} box
 * @param {number} daysLater
 */
function midnight(box, daysLater) {
  if (!box.value) return null;
  const day = new Date(`${box.value}T00:00`);
  return day.setDate(day.getDate() + daysLater) / 1000;
}

/** @param {AuditEntry} entry */
function row({ time, action, member, topic, detail, hash, is_unconfirmed }) {
  const when = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return [
    h("time", { datetime: time }, when),
    h("span.action", action, is_unconfirmed && [" ", chip("not in force", "warn")]),
    member ?? "–",
    topic ?? "–",
    h("span.detail", prose(detail || "–")),
    h("code", { title: hash }, hash.slice(0, 8)),
  ];
}
