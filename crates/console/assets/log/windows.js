// An aggregate topic's windows, as charts and as a table of the same figures.

import { addressOf, jumpTo } from "./address.js";
import { barChart } from "./charts.js";
import { h, table, view } from "../dom.js";
import { isRemark } from "./excerpt.js";
import { count, decimal, exact, lookUp, time } from "../format.js";
import { field, select } from "../forms.js";
import { remark } from "./remarks.js";

/**
 * @typedef {object} Series One figure of each window.
 * @property {string} title
 * @property {(window: LogWindow) => Exact | undefined} value
 * @property {(value: Exact) => string} write
 */

/** @type {LogMeasure[]} Those that the user can choose between. Products are always shown. */
const MEASURES = ["sum", "mean", "variance"];
const LABELLED_BUCKETS_MAX = 6;

/** @type {Series} */
const READINGS = { title: "readings", value: (it) => it.count, write: exact };
/** @type {Series} */
const PUBLISHERS = { title: "publishers", value: (it) => it.publishers, write: exact };

/** @returns {LogDisplay} */
export function windows() {
  const remarks = h("ul.messages");
  const charts = h("div.charts");
  const figures = h("div");
  const measure = select([], { onchange: () => showCharts(shown, chosen()) });
  const chosen = () => /** @type {LogMeasure} */ (measure.value);
  const showRemarks = view(remarks, (/** @type {LogRemark[]} */ all) => all.map(remark));
  const showCharts = view(charts, drawCharts);
  const showFigures = view(figures, drawFigures);
  const showMeasures = view(measure, (/** @type {string[]} */ all) => all.map((name) => h("option", name)));
  const legend = h(
    "p.quiet",
    h("span.key"),
    "withheld: too few publishers. Windows without readings are left out.",
  );
  const about = h("p.quiet", "Totals are not signed: they rest on the broker's word.");
  const body = h("div.stack", h("div.toolbar", field("Show", measure), legend), charts, about, figures);
  /** @type {LogWindow[]} */
  let shown = [];
  /** @type {LogWindow | undefined} The marked window, once it has been brought into view. */
  let revealed;

  /** @type {LogDisplay["draw"]} */
  function draw(entries, marked) {
    shown = entries.filter((it) => it.kind === "window");
    showRemarks(entries.filter(isRemark));
    body.hidden = shown.length === 0;
    showMeasures(MEASURES.filter((key) => key !== "variance" || shown.some((it) => it.variance)));
    showCharts(shown, chosen());
    const markedWindow = shown.find((it) => it.seq === marked);
    const scrolled = figures.firstElementChild?.scrollTop ?? 0;
    showFigures(shown, marked);
    figures.firstElementChild?.scrollTo({ top: scrolled });
    if (markedWindow !== revealed)
      figures.querySelector("[aria-current]")?.scrollIntoView({ block: "center" });
    revealed = markedWindow;
  }

  return { title: "Totals", noun: "window", element: [remarks, body], draw };
}

/**
 * A series for each field that this reader gets under `key`.
 * @param {LogWindow[]} windows
 * @param {LogMeasure} key
 * @returns {Series[]}
 */
function series(windows, key) {
  const names = new Set(windows.flatMap((it) => Object.keys(it[key] ?? {})));
  const measure = key === "product" ? "sum" : key;
  return [...names].map((name) => ({
    title: `${name}, ${measure}`,
    value: (it) => lookUp(it[key], name),
    write: measure === "sum" ? exact : (value) => decimal(Number(value)),
  }));
}

/**
 * @param {LogWindow[]} windows
 * @param {LogMeasure} measure
 */
function drawCharts(windows, measure) {
  if (windows.length === 0) return null;
  const ends = [time(windows[0].start), time(windows[windows.length - 1].end)];
  /** @param {Series} series */
  function overTime({ title, value, write }) {
    const bars = windows.map((it) => ({ label: time(it.start), value: value(it), isWithheld: it.withheld }));
    const newest = bars.findLast((bar) => bar.value !== undefined)?.value;
    return barChart({ title, bars, write, figure: newest === undefined ? undefined : write(newest), ends });
  }
  const all = [...series(windows, measure), ...series(windows, "product"), READINGS];
  const last = windows.findLast((it) => it.histogram);
  return [all.map(overTime), last && drawHistograms(last)];
}

/** @param {LogWindow} window */
function drawHistograms({ start, histogram }) {
  return Object.entries(histogram ?? {}).map(([name, buckets]) => {
    const bars = bucketNames(buckets).map((label, place) => ({ label, value: buckets.counts[place] }));
    const ends = bars.length > LABELLED_BUCKETS_MAX ? [bars[0].label, bars[bars.length - 1].label] : null;
    return barChart({ title: `${name}, histogram at ${time(start)}`, bars, write: exact, ends });
  });
}

/** @param {LogHistogram} histogram */
function bucketNames({ edges }) {
  const fromEdges = edges.map((edge, place) =>
    place + 1 < edges.length
      ? `${exact(edge)} to ${exact(BigInt(edges[place + 1]) - 1n)}`
      : `${exact(edge)} or more`,
  );
  return [`below ${exact(edges[0])}`, ...fromEdges];
}

/**
 * A series for each bucket of each histogram.
 * @param {LogWindow[]} windows
 * @returns {Series[]}
 */
function bucketSeries(windows) {
  const histograms = new Map(windows.flatMap((it) => Object.entries(it.histogram ?? {})));
  return [...histograms].flatMap(([name, histogram]) =>
    bucketNames(histogram).map((bucket, place) => ({
      title: `${name}, ${bucket}`,
      value: (/** @type {LogWindow} */ it) => lookUp(it.histogram, name)?.counts[place],
      write: exact,
    })),
  );
}

/**
 * @param {LogWindow[]} windows
 * @param {number | null} marked
 */
function drawFigures(windows, marked) {
  const columns = [
    PUBLISHERS,
    READINGS,
    ...MEASURES.flatMap((key) => series(windows, key)),
    ...series(windows, "product"),
    ...bucketSeries(windows),
  ];
  /** @param {LogWindow} window */
  function row(window) {
    const { seq, start, withheld, min_publishers = 0 } = window;
    const link = h(
      "a",
      { href: addressOf(jumpTo(seq)), "aria-current": seq === marked && "true" },
      `#${seq}`,
    );
    const head = [time(start), " · ", link];
    if (withheld) return [head, h("i.quiet", `withheld: fewer than ${count(min_publishers, "publisher")}`)];
    const cells = columns.map(({ value, write }) => {
      const figure = value(window);
      return figure === undefined ? "–" : write(figure);
    });
    return [head, ...cells];
  }
  const titles = columns.map(({ title }) => title.split(", ").map((line) => h("div", line)));
  const element = table("Totals by window", ["Window", ...titles], windows.toReversed().map(row));
  for (const cell of element.querySelectorAll("td:has(> i)"))
    cell.setAttribute("colspan", `${columns.length}`);
  element.classList.add("figures");
  return element;
}
