// Fields, forms and dialogs.

import { button, fill, h, prose, refocus } from "./dom.js";
import { problem } from "./notices.js";

let fieldCount = 0;

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
export function field(label, control, help) {
  control.id = `field-${++fieldCount}`;
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  const note = help && h("small.quiet", { id: `${control.id}-help` }, prose(help));
  return h("div.field", h("label", { for: control.id }, label), control, note);
}

/** @param {Attributes} [attributes] */
export const input = (attributes) =>
  h("input", { type: "text", autocomplete: "off", spellcheck: "false", ...attributes });

/**
 * @param {string[]} choices
 * @param {Attributes} [attributes]
 */
export const select = (choices, attributes = {}) =>
  h(
    "select",
    attributes,
    choices.map((it) => h("option", it)),
  );

export const checkbox = (checked = false) => h("input", { type: "checkbox", checked });

/**
 * @param {string} label
 * @param {HTMLInputElement} box
 */
export const option = (label, box) => h("label.option", box, label);

/**
 * @param {string} legend
 * @param {Content[]} children
 */
export const group = (legend, ...children) => h("fieldset", h("legend", legend), h("div.options", children));

/**
 * Boxes for publishing and reading. Each is left out unless `offered` has that right.
 * @param {string} legend
 * @param {Partial<Rights>} chosen
 * @param {Rights} [offered]
 */
export function rightsPicker(legend, chosen, offered = { publish: true, subscribe: true }) {
  const [publish, subscribe] = [checkbox(chosen.publish), checkbox(chosen.subscribe)];
  return {
    element: group(
      legend,
      offered.subscribe && option("Read", subscribe),
      offered.publish && option("Publish", publish),
    ),
    value: () => ({ publish: publish.checked, subscribe: subscribe.checked }),
  };
}

/**
 * Runs `submit` once at a time, and shows why it failed. The button stays enabled, or it would lose the focus.
 * @param {Content} fields
 * @param {Content} buttons
 * @param {() => Promise<unknown>} submit
 */
export function form(fields, buttons, submit) {
  const alert = h("div", { role: "alert" });
  const element = h("form", fields, alert, h("div.actions", buttons));
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(alert);
    await submit().catch((failure) => fill(alert, problem(failure)));
    element.ariaBusy = null;
  });
  return element;
}

/**
 * A modal form, which closes once `submit` has succeeded.
 * @param {{title: string, verb: string, look?: string}} words
 * @param {Content} fields
 * @param {() => Promise<unknown>} submit
 */
export function dialog({ title, verb, look = "primary" }, fields, submit) {
  const opener = document.activeElement;
  const element = h("dialog", { "aria-label": title });
  element.addEventListener("close", () => {
    element.remove();
    if (opener && !opener.isConnected) refocus(opener, document);
  });
  const buttons = [button("Cancel", () => element.close()), h(`button.${look}`, verb)];
  const finish = async () => {
    try {
      await submit();
      element.close();
    } finally {
      // A change that failed may have been saved all the same.
      dispatchEvent(new Event("stale"));
    }
  };
  document.body.appendChild(fill(element, h("h2", title), form(fields, buttons, finish))).showModal();
}
