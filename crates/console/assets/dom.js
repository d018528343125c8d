// Building elements. A string only ever becomes a text node or an attribute's value, never markup.

// Control characters, and those that reorder the text around them: with one, `gpj.exe` reads as `exe.jpg`.
const UNSAFE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

export const plain = (text) => String(text).replace(UNSAFE, "\ufffd");

const isGiven = (value) => value !== null && value !== undefined && value !== false;

/** Replaces an element's children. Arrays are flattened, and `null` and `false` left out. */
export function fill(element, ...children) {
  const nodes = children.flat(Infinity).filter(isGiven);
  element.replaceChildren(...nodes.map((node) => (node instanceof Node ? node : plain(node))));
  return element;
}

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes).filter(([, value]) => isGiven(value))) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The page's policy forbids `style` attributes, but not this.
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** `h("p.note", {attributes}, ...children)`; the attributes are optional. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);

const nameOf = (control) => control.getAttribute("aria-label") ?? control.href ?? control.textContent;

/** Focuses what has taken the place of a control that was drawn again, or else the page. */
export function refocus(control, within) {
  const twin = [...within.querySelectorAll("a, button, [tabindex]")].find(
    (it) => nameOf(it) === nameOf(control),
  );
  (twin ?? document.getElementById("main")).focus({ preventScroll: true });
}

/** Returns a function that draws its arguments in `element` if they have changed, and keeps the focus. */
export function view(element, draw) {
  let drawn;
  return (...data) => {
    const json = JSON.stringify(data);
    if (json === drawn) return;
    drawn = json;
    const focused = document.activeElement;
    fill(element, draw(...data));
    if (!focused.isConnected) refocus(focused, element);
  };
}

export const button = (text, onclick, { look = "plain", label } = {}) =>
  h(`button.${look}`, { type: "button", onclick, "aria-label": label }, text);

export const chip = (text, tone = "neutral") => h(`span.chip.${tone}`, text);

/** For the console's own sentences and errors, which put commands in backticks. Never for a message. */
export const prose = (text) =>
  String(text)
    .split(/`([^`]+)`/)
    .map((part, place) => (place % 2 ? h("code", part) : part));

export const empty = (text) => h("p.empty", prose(text));

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.quiet", about && prose(about))), actions);

export const card = (title, actions, ...children) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), actions), children);

/** For what may be wider than the page. It takes the focus, so that the arrow keys can scroll it. */
export const scroller = (label, child) =>
  h("div.scroller", { role: "group", tabindex: 0, "aria-label": label }, child);

export function table(label, titles, rows) {
  const row = ([first, ...rest]) =>
    h(
      "tr",
      h("th", { scope: "row" }, first),
      rest.map((it) => h("td", it)),
    );
  const head = h(
    "tr",
    titles.map((title) => h("th", { scope: "col" }, title)),
  );
  return scroller(label, h("table", h("thead", head), h("tbody", rows.map(row))));
}
