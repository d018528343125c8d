// A bar chart. It is made of boxes, so that it takes any width while its text keeps its size.

import { h } from "../dom.js";
import { brief } from "../format.js";

/** @typedef {{label: string, value?: Exact, isWithheld?: boolean}} Bar */

/**
 * Heights are rounded; what `write` makes of a value is not.
 * `ends` label the two ends of the axis; without them each bar has its own label.
 * @param {{title: string, bars: Bar[], write: (value: Exact) => string, figure?: string, ends: string[] | null}} chart
 */
export function barChart({ title, bars, write, figure, ends }) {
  const numbers = bars.map(({ value }) => Number(value ?? 0));
  const low = Math.min(0, ...numbers);
  const high = Math.max(low < 0 ? 0 : Number.MIN_VALUE, ...numbers);
  /** @param {number} amount */
  const share = (amount) => `${(100 * amount) / (high - low)}%`;
  /** @type {(bar: Bar, place: number) => HTMLElement} */
  const column = ({ label, value, isWithheld }, place) => {
    if (isWithheld) return h("div.column.withheld", { title: `${label}: withheld` });
    if (value === undefined) return h("div.column");
    const box = {
      "--from": share(Math.min(numbers[place], 0) - low),
      "--height": share(Math.abs(numbers[place])),
    };
    return h("div.column", { title: `${label}: ${write(value)}` }, h("div.bar", box));
  };
  const scale = h(
    "div.scale",
    h("span", high > Number.MIN_VALUE || low < 0 ? brief(high) : ""),
    h("span", brief(low)),
  );
  const plot = h("div.plot", { "--zero": share(-low) }, bars.map(column));
  return h(
    "figure.chart",
    h(
      "figcaption",
      h("span", title),
      figure && h("strong", { title: "The newest that was released" }, figure),
    ),
    h(
      "div.axes",
      { role: "img", "aria-label": `Chart of ${title}; the table below has its figures` },
      scale,
      plot,
      h(
        ends ? "div.ticks" : "div.ticks.each",
        (ends ?? bars.map(({ label }) => label)).map((text) => h("span", text)),
      ),
    ),
  );
}
