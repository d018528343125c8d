// Fields, forms and dialogs.

import { button, fill, h, prose, refocus } from "./dom.js";
import { problem, tellFailure } from "./notices.js";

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
    await submit().catch((failure) => fill(alert, problem(failure)).scrollIntoView({ block: "nearest" }));
    element.ariaBusy = null;
  });
  return element;
}

/**
 * A modal form, which closes once `submit` has succeeded. If it is closed sooner, `submit` goes on, its signal says so,
 * and a failure shows in the tray.
 * @param {{title: string, verb: string, look?: string}} words
 * @param {Content} fields
 * @param {(closed: AbortSignal) => Promise<unknown>} submit
 */
export function dialog({ title, verb, look = "primary" }, fields, submit) {
  const closing = new AbortController();
  const cancel = button("Cancel", () => element.close());
  const waiting = h("p.quiet", { hidden: true }, "Waiting. This goes on if you close the dialog.");

  /** @param {boolean} isBusy */
  function showBusy(isBusy) {
    cancel.textContent = isBusy ? "Close" : "Cancel";
    waiting.hidden = !isBusy;
  }

  async function finish() {
    showBusy(true);
    try {
      await submit(closing.signal);
      element.close();
    } catch (failure) {
      if (element.open) throw failure;
      tellFailure(failure, `${title}: this did not finish`);
    } finally {
      showBusy(false);
      refresh();
    }
  }

  const element = modal(title, form([fields, waiting], [cancel, h(`button.${look}`, verb)], finish));
  element.addEventListener("close", () => closing.abort());
}

/**
 * Opens a dialog, which gives the focus back when it is closed.
 * @param {string} title
 * @param {Content} content
 */
export function modal(title, content) {
  const opener = document.activeElement;
  const element = h("dialog", { "aria-label": title }, h("h2", title), content);
  element.addEventListener("close", () => {
    element.remove();
    if (opener && !opener.isConnected) refocus(opener, document);
  });
  document.body.appendChild(element).showModal();
  return element;
}

/** Has the frame look at the zone now. */
export const refresh = () => dispatchEvent(new Event("stale"));

/**
 * The names in a box that takes several, with commas, semicolons or blanks between them.
 * @param {HTMLInputElement} box
 */
export const namesIn = (box) => box.value.split(/[\s,;]+/).filter(Boolean);

/**
 * Any number of rows of fields, with buttons to add and remove one.
 * @template Value
 * @param {{legend: string, noun: string, first: number}} words `first` is how many rows there are at the start.
 * @param {() => {element: Content, value: () => Value}} makeRow
 */
export function rowsPicker({ legend, noun, first }, makeRow) {
  /** @type {Set<{value: () => Value}>} */
  const rows = new Set();
  const list = h("div.rows");

  function add() {
    const row = makeRow();
    function remove() {
      rows.delete(row);
      element.remove();
      more.focus();
    }
    const drop = button("×", remove, { look: "bare", label: `Remove this ${noun}` });
    const element = h("div.row", h("div.fields", row.element), drop);
    rows.add(row);
    return list.appendChild(element);
  }

  const more = button(`Add a ${noun}`, () => add().querySelector("input")?.focus(), { look: "small" });
  Array.from({ length: first }, add);
  return {
    element: h("fieldset", h("legend", legend), list, more),
    value: () => [...rows].map((row) => row.value()),
  };
}
