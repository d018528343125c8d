// Building elements. A string only ever becomes a text node or an attribute's value, never markup.

// Control characters, and those that reorder the text around them: with one, `gpj.exe` reads as `exe.jpg`.
// eslint-disable-next-line no-control-regex
const UNSAFE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

/** @param {unknown} text */
export const plain = (text) => String(text).replace(UNSAFE, "\ufffd");

/** @param {unknown} value */
const isGiven = (value) => value !== null && value !== undefined && value !== false;

/**
 * @param {Content} content
 * @returns {(Node | string)[]}
 */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (!isGiven(content)) return [];
  return [content instanceof Node ? content : plain(content)];
}

/**
 * Replaces an element's children.
 * @template {Element} E
 * @param {E} element
 * @param {Content[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

/**
 * @param {(tag: string) => HTMLElement | SVGElement} create
 * @param {string} selector
 * @param {(Attributes | Content)[]} rest
 */
function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  element.classList.add(...classes);
  const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object ? rest.shift() : {});
  for (const [name, value] of Object.entries(attributes)) {
    if (!isGiven(value)) continue;
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    // The page's policy forbids `style` attributes, but not this.
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(element, /** @type {Content[]} */ (rest));
}

/**
 * `h("p.note", {attributes}, ...children)`; the attributes are optional.
 * @template {string} Selector
 * @param {Selector} selector
 * @param {(Attributes | Content)[]} rest
 */
export const h = (selector, ...rest) =>
  /** @type {ElementOf<Selector>} */ (build((tag) => document.createElement(tag), selector, rest));

/**
 * @param {string} selector
 * @param {(Attributes | Content)[]} rest
 */
export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);

/**
 * A part of the frame in `index.html`.
 * @param {string} id
 */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Element} control */
const nameOf = (control) =>
  control.getAttribute("aria-label") ?? control.getAttribute("href") ?? control.textContent;

/**
 * Focuses what has taken the place of a control that was drawn again, or else the page.
 * @param {Element} control
 * @param {ParentNode} within
 */
export function refocus(control, within) {
  const controls = /** @type {HTMLElement[]} */ ([...within.querySelectorAll("a, button, [tabindex]")]);
  const twin = controls.find((it) => nameOf(it) === nameOf(control));
  (twin ?? part("main")).focus({ preventScroll: true });
}

/**
 * Returns a function that draws its arguments in `element` if they have changed, and keeps the focus.
 * @template {unknown[]} Data
 * @param {Element} element
 * @param {(...data: Data) => Content} draw
 * @returns {(...data: Data) => void}
 */
export function view(element, draw) {
  let drawn = "";
  return (...data) => {
    const json = JSON.stringify(data);
    if (json === drawn) return;
    drawn = json;
    const focused = document.activeElement;
    fill(element, draw(...data));
    if (focused && !focused.isConnected) refocus(focused, element);
  };
}

/**
 * @param {Content} text
 * @param {() => unknown} onclick
 * @param {{look?: string, label?: string}} [options]
 */
export const button = (text, onclick, { look = "plain", label } = {}) =>
  h(`button.${look}`, { type: "button", onclick, "aria-label": label }, text);

/**
 * @param {Content} text
 * @param {Tone} [tone]
 */
export const chip = (text, tone = "neutral") => h(`span.chip.${tone}`, text);

/**
 * For the console's own sentences and errors, which put commands in backticks. Never for a message.
 * @param {string} text
 */
export const prose = (text) =>
  String(text)
    .split(/`([^`]+)`/)
    .map((piece, place) => (place % 2 ? h("code", piece) : piece));

/** @param {string} text */
export const empty = (text) => h("p.empty", prose(text));

/**
 * @param {string} title
 * @param {string | null} about
 * @param {Content[]} actions
 */
export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.quiet", about && prose(about))), actions);

/**
 * @param {string} title
 * @param {Content} actions
 * @param {Content[]} children
 */
export const card = (title, actions, ...children) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), actions), children);

/**
 * For what may be wider than the page. It takes the focus, so that the arrow keys can scroll it.
 * @param {string} label
 * @param {Content} child
 */
export const scroller = (label, child) =>
  h("div.scroller", { role: "group", tabindex: 0, "aria-label": label }, child);

/**
 * The first cell of each row is its header. A cell has its column's title, which a narrow page shows beside it.
 * @param {string} label
 * @param {Content[]} titles
 * @param {Content[][]} rows
 */
export function table(label, titles, rows) {
  /** @param {Content[]} cells */
  function row([first, ...rest]) {
    const cells = rest.map((content, place) => {
      const title = titles[place + 1];
      return h("td", { "data-title": typeof title === "string" && title }, content);
    });
    return h("tr", h("th", { scope: "row" }, first), cells);
  }
  const head = titles.map((title) => h("th", { scope: "col" }, title));
  return scroller(label, h("table", h("thead", h("tr", head)), h("tbody", rows.map(row))));
}
