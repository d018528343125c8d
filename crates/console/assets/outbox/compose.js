// Sending: text and files with their labels, or a reading.

import { call } from "../api.js";
import { button, card, h } from "../dom.js";
import { count, exact } from "../format.js";
import { checkbox, field, form, input, option, select } from "../forms.js";
import { tell, transfer } from "../notices.js";
import { publish } from "./upload.js";

export const compose = (topic) => (topic.aggregate ? readingForm(topic) : messageForm(topic));

function messageForm({ name: topic, attributes: definitions }) {
  const [text, subject, attributes] = [h("textarea", { rows: 2 }), input(), definitions.map(attribute)];
  const labels = (name) => ({
    topic,
    name,
    subject: subject.value || null,
    attributes: attributes.map((it) => it.pair()),
  });
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const sent = h("span.quiet", { role: "status" });

  async function sendText() {
    const payload = text.value;
    sent.textContent = "";
    if (payload === "") throw { cause: "type a message, or choose a file" };
    const seq = await publish(labels(null), payload);
    if (text.value === payload) text.value = "";
    sent.textContent = stored(seq);
  }

  async function sendFiles(files) {
    if (!element.reportValidity()) return;
    for (const [file, head] of files.map((file) => [file, labels(file.name)])) await sendFile(file, head);
  }

  const choose = button("Send files…", () => element.reportValidity() && picker.click());
  const element = form(
    [
      field("Message", text),
      h(
        "div.fields",
        field("Subject", subject),
        attributes.map((it) => it.element),
      ),
    ],
    [h("button.primary", "Send"), choose, picker, h("span.quiet.wide", "or drop them here"), sent],
    sendText,
  );
  text.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) element.requestSubmit();
  });
  picker.addEventListener("change", () => {
    sendFiles([...picker.files]);
    picker.value = "";
  });
  const warning = attributes.length > 0 && h("small.quiet", "The broker sees attribute values");
  return takeDrops(card("Send a message", warning, element), sendFiles);
}

const stored = (seq) => (seq === null ? "Stored" : `Stored as message ${seq}`);

function sendFile(file, labels) {
  const stopper = new AbortController();
  const words = { title: `Sending ${file.name}`, failedTitle: `Sending ${file.name} did not finish` };
  return transfer({ ...words, cancel: () => stopper.abort() }, async (onProgress) => {
    const seq = await publish(labels, file, { onProgress, signal: stopper.signal });
    return `sent ${file.name}. ${stored(seq)}`;
  });
}

function takeDrops(element, take) {
  const mark = (isOver) => element.classList.toggle("target", isOver);
  element.addEventListener("dragover", ({ dataTransfer }) => mark(dataTransfer.types.includes("Files")));
  element.addEventListener("dragleave", () => mark(false));
  element.addEventListener("drop", ({ dataTransfer }) => {
    mark(false);
    if (dataTransfer.files.length > 0) take([...dataTransfer.files]);
  });
  return element;
}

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

/** A definition is `urgent`, `dept=a,b,c` or `level=0..7`. */
function attribute(definition) {
  const [name, values] = definition.split("=");
  if (values === undefined) {
    const box = checkbox();
    return { element: option(name, box), pair: () => [name, String(box.checked)] };
  }
  const range = /^(-?\d+)\.\.(-?\d+)$/.exec(values);
  const control = range
    ? integer(range[1], range[2])
    : select(["", ...values.split(",")], { required: true });
  return { element: field(name, control), pair: () => [name, control.value] };
}

function readingForm({ name: topic, aggregate: { fields, min_publishers } }) {
  const inputs = fields.map(({ name, low, high }) => [name, integer(low, high)]);
  const element = form(
    h(
      "div.fields",
      inputs.map((it) => field(...it)),
    ),
    h("button.primary", "Send"),
    async () => {
      await call("outbox/reading", { topic, values: inputs.map(([name, { value }]) => [name, value]) });
      element.reset();
      tell("The reading is stored.");
    },
  );
  const about = `Readers get only the totals of a window, and only if it has ${count(min_publishers, "publisher")}.`;
  return card("Send a reading", null, h("p.quiet", about), element);
}
