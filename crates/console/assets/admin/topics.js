// The dialogs in which the authority creates, sets and deletes a topic.

import { fill, h } from "../dom.js";
import { checkbox, dialog, field, input, option, select } from "../forms.js";
import { duration, exactSize } from "../zone/words.js";
import { act } from "./act.js";
import { LOCKS } from "./locks.js";

/**
 * Its value has only the settings that were changed, so it undoes nothing that was set meanwhile.
 * @param {{hasHops: boolean, hasCompression: boolean}} offered
 * @param {TopicFacts} [topic] The topic, unless it is new.
 */
function settingsPicker({ hasHops, hasCompression }, topic) {
  const time = input({ placeholder: "For ever", value: topic?.retain_s ? duration(topic.retain_s) : "" });
  const size = input({
    placeholder: "No limit",
    value: topic?.retain_bytes ? exactSize(topic.retain_bytes) : "",
  });
  const expiry = input({
    placeholder: topic ? "Never" : "7d with a key server, else never",
    value: topic?.expiry_s ? duration(topic.expiry_s) : "",
  });
  const hops = input({ value: topic?.hops ?? 1, inputmode: "numeric" });
  const compress = checkbox(topic !== undefined && topic.compress !== "none");
  const isChanged = (/** @type {HTMLInputElement} */ box) => box.value !== box.defaultValue;
  return {
    element: [
      h("div.fields", field("Keep for", time), field("Keep at most", size)),
      h("small.quiet", "Such as 30d and 10GiB. Messages beyond either limit are removed for good."),
      field("Expiry", expiry, "Publishers stop this long after the authority last confirmed the epoch."),
      hasHops && field("Hops", hops, "One for the delivery, and one for each link to another zone."),
      hasCompression && option("Compress; the sizes can give content away to the broker", compress),
    ],
    value: () => ({
      retention: isChanged(time) || isChanged(size) ? { time: time.value, size: size.value } : null,
      expiry: isChanged(expiry) ? expiry.value : null,
      hops: isChanged(hops) ? hops.value : null,
      compress: compress.checked === compress.defaultChecked ? null : compress.checked,
    }),
  };
}

/** @param {string} name */
function lockPicker(name) {
  const lock = LOCKS[name]();
  const security = select(["128", "192", "256"]);
  const settings = settingsPicker({ hasHops: lock.hasHops, hasCompression: name !== "aggregate" });
  return {
    element: h(
      "div.stack",
      h("p.quiet", lock.about),
      lock.element,
      settings.element,
      name !== "attribute" && field("Bits of security", security),
    ),
    value: () => ({
      lock: { name, ...lock.value() },
      security: Number(security.value),
      settings: settings.value(),
    }),
  };
}

export function createTopic() {
  const name = input({ required: true, autocapitalize: "none" });
  const lock = select(Object.keys(LOCKS));
  const pickers = Object.keys(LOCKS).map(lockPicker);
  const chosen = h("div", pickers[0].element);
  lock.addEventListener("change", () => fill(chosen, pickers[lock.selectedIndex].element));
  const fields = [h("div.fields", field("Name", name), field("Lock", lock)), chosen];
  dialog({ title: "Create a topic", verb: "Create" }, fields, (closed) => {
    const topic = name.value.trim();
    const form = pickers[lock.selectedIndex].value();
    return act(`Create ${topic}`, { action: "create_topic", topic, form }, closed);
  });
}

/**
 * @param {string} topic
 * @param {TopicFacts} facts
 */
export function setTopic(topic, facts) {
  const isOwn = facts.links.every((link) => link.direction !== "upstream");
  const offered = { hasHops: isOwn && facts.lock === "delegated", hasCompression: isOwn && !facts.aggregate };
  const settings = settingsPicker(offered, facts);
  dialog({ title: `Settings of ${topic}`, verb: "Save" }, settings.element, (closed) =>
    act(`Set ${topic}`, { action: "set_topic", topic, form: settings.value() }, closed),
  );
}

/**
 * @param {string} topic
 * @param {TopicFacts} facts
 */
export function deleteTopic(topic, { first_epoch }) {
  const title = `Delete ${topic}`;
  const typed = input({ required: true, autocapitalize: "none" });
  const fields = [
    h("p", "This destroys the topic's secrets and messages for good."),
    field("Type its name", typed),
  ];
  dialog({ title, verb: "Delete", look: "danger" }, fields, async (closed) => {
    if (typed.value.trim() !== topic) throw { cause: `that is not ${topic}, so nothing was deleted` };
    await act(title, { action: "delete_topic", topic, first_epoch }, closed);
  });
}
