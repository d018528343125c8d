// The forms for sending: text and files with their labels, or a reading.

import { button, card, h, view } from "../dom.js";
import { count, exact } from "../format.js";
import { checkbox, field, form, input, option, select } from "../forms.js";
import { problem, tellFailure } from "../notices.js";
import { draftOf, valueOf } from "./draft.js";
import { handFiles, handReading, handText } from "./handover.js";
import { listen } from "./sends.js";
import { statusOf } from "./status.js";

/** @param {TopicShape} topic */
export const compose = (topic) =>
  topic.aggregate ? readingForm(topic.name, topic.aggregate) : messageForm(topic.name, topic.attributes);

/**
 * @param {string} topic
 * @param {string[]} definitions
 */
function messageForm(topic, definitions) {
  const text = h("textarea", { rows: 2 });
  const subject = input();
  const attributes = definitions.map(attribute);
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  /** @type {Map<string, OutboxControl>} */
  const controls = new Map();
  controls.set("message", text).set("subject", subject);
  for (const { name, control } of attributes) controls.set(`attribute:${name}`, control);
  const sender = draftSender(topic, controls);

  /** @returns {OutboxLabels} */
  const labels = () => ({
    topic,
    subject: subject.value.trim() || null,
    attributes: attributes.map(({ name, control }) => [name, valueOf(control)]),
  });

  async function sendText() {
    const payload = text.value;
    const chosen = labels();
    if (payload === "") throw { cause: "type a message, or choose a file" };
    await sender.send((id) => handText(id, chosen, payload));
  }

  /** @param {File[]} files */
  function sendFiles(files) {
    if (files.length === 0 || !element.reportValidity()) return;
    const what = files.length === 1 ? files[0].name : count(files.length, "file");
    handFiles(labels(), files).catch((failure) =>
      tellFailure(failure, `Handing over ${what} did not finish`),
    );
  }

  const choose = button("Send files…", () => element.reportValidity() && picker.click());
  const labelFields = [field("Subject", subject), attributes.map((it) => it.element)];
  const element = form(
    [field("Message", text), h("div.fields", labelFields), sender.warning],
    [h("button.primary", "Send"), choose, picker, h("span.quiet.wide", "or drop them here"), sender.status],
    sendText,
  );
  text.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) element.requestSubmit();
  });
  picker.addEventListener("change", () => {
    sendFiles([...(picker.files ?? [])]);
    picker.value = "";
  });
  const warning = attributes.length > 0 && h("small.quiet", "The broker sees attribute values");
  return takeDrops(card("Send a message", warning, element), sendFiles);
}

/**
 * @param {string} topic
 * @param {AggregateInfo} aggregate
 */
function readingForm(topic, { fields, min_publishers }) {
  const inputs = fields.map(({ name, low, high }) => ({ name, control: integer(low, high) }));
  const sender = draftSender(topic, new Map(inputs.map(({ name, control }) => [`value:${name}`, control])));

  function sendReading() {
    const values = inputs.map(({ name, control }) => [name, control.value]);
    return sender.send((id) => handReading(id, topic, values));
  }

  const valueFields = inputs.map(({ name, control }) => field(name, control));
  const element = form(
    [h("div.fields", valueFields), sender.warning],
    [h("button.primary", "Send"), sender.status],
    sendReading,
  );
  const about = `Readers get only the totals of a window, and only if it has ${count(min_publishers, "publisher")}.`;
  return card("Send a reading", null, h("p.quiet", about), element);
}

/**
 * Ties a form's controls to the topic's draft. `status` follows the last send, since the outbox may be out of sight,
 * and `warning` says when the draft is not kept.
 * @param {string} topic
 * @param {Map<string, OutboxControl>} controls
 */
function draftSender(topic, controls) {
  const draft = draftOf(topic);
  const status = h("span.quiet.send-status", { role: "status" });
  const warning = h("div.draft-warning", { "aria-live": "polite" });
  const showStatus = view(status, (/** @type {string} */ words) => words);
  const showWarning = view(
    warning,
    (/** @type {Failure | null} */ trouble) => trouble && problem(trouble, "The draft is not kept"),
  );
  // A browser writes a form's contents to disk with its history, unless they are marked like this.
  for (const control of controls.values()) control.autocomplete = "off";
  draft.bind(controls, showWarning);

  /** @param {(id: string) => Promise<OutboxAccepted>} hand */
  async function send(hand) {
    listen("form", () => {});
    showStatus("");
    const { id, is_repeat } = await draft.send(hand);
    if (is_repeat) return showStatus("The outbox had this already, and does not send it again");
    showStatus("In the outbox");
    listen("form", (sends) => {
      const sent = sends.find((it) => it.id === id);
      if (sent) showStatus(`In the outbox: ${statusOf(sent).word.toLowerCase()}`);
    });
  }

  return { status, warning, send };
}

/**
 * @param {HTMLElement} element
 * @param {(files: File[]) => void} take
 */
function takeDrops(element, take) {
  /** @param {boolean} isOver */
  const mark = (isOver) => element.classList.toggle("target", isOver);
  element.addEventListener("dragover", ({ dataTransfer }) =>
    mark(dataTransfer?.types.includes("Files") ?? false),
  );
  element.addEventListener("dragleave", () => mark(false));
  element.addEventListener("drop", ({ dataTransfer }) => {
    mark(false);
    take([...(dataTransfer?.files ?? [])]);
  });
  return element;
}

/**
 * @param {Exact} low
 * @param {Exact} high
 */
function integer(low, high) {
  const range = `${exact(low)} to ${exact(high)}`;
  const placeholder = range.length > 24 ? "A whole number" : range;
  return input({
    required: true,
    pattern: String.raw`\s*[+\-]?\d+\s*`,
    title: `A whole number from ${range}`,
    placeholder,
  });
}

/** @param {string} definition It is `urgent`, `dept=a,b,c` or `level=0..7`. */
function attribute(definition) {
  const [name, values] = definition.split("=");
  if (values === undefined) {
    const control = checkbox();
    return { name, control, element: option(name, control) };
  }
  const range = /^(-?\d+)\.\.(-?\d+)$/.exec(values);
  const control = range
    ? integer(range[1], range[2])
    : select(["", ...values.split(",")], { required: true });
  return { name, control, element: field(name, control) };
}
