// An aggregate topic's windows, as charts and as a table of the same figures.

import { barChart } from "./charts.js";
import { empty, fill, h, table, view } from "../dom.js";
import { remark } from "./follow.js";
import { count, decimal, exact, lookUp, time } from "../format.js";
import { field, select } from "../forms.js";

/** Each is the key of a window's figures by field, and how to write one. */
const MEASURES = { sum: exact, mean: decimal, variance: decimal };
const LABELLED_BUCKETS_MAX = 6;

export function windows() {
  const [remarks, charts, figures, none] = [
    h("ul.messages"),
    h("div.charts"),
    h("div"),
    empty("No window has closed yet."),
  ];
  const measure = select([], { onchange: () => showCharts(shown, measure.value) });
  const showCharts = view(charts, drawCharts);
  const showFigures = view(figures, drawFigures);
  const showMeasures = view(measure, (names) => names.map((name) => h("option", name)));
  const legend = h(
    "p.quiet",
    h("span.key"),
    "withheld: too few publishers. Windows without readings are left out.",
  );
  const about = h("p.quiet", "Totals are not signed: they rest on the broker's word.");
  const body = h("div.stack", h("div.toolbar", field("Show", measure), legend), charts, about, figures);
  let shown = [];

  function draw(events) {
    shown = events.filter(({ kind }) => kind === "window");
    fill(remarks, events.filter(({ kind }) => kind !== "window").map(remark));
    [body.hidden, none.hidden] = [shown.length === 0, shown.length > 0];
    showMeasures(
      Object.keys(MEASURES).filter((key) => key !== "variance" || shown.some((it) => it.variance)),
    );
    showCharts(shown, measure.value);
    showFigures(shown);
  }

  return { title: "Totals", length: 48, element: [remarks, body, none], draw };
}

/** A series for each field that this reader gets under `key`. */
function series(windows, key, write = MEASURES[key]) {
  const names = new Set(windows.flatMap((it) => Object.keys(it[key] ?? {})));
  const measure = key === "product" ? "sum" : key;
  return [...names].map((name) => ({
    title: `${name}, ${measure}`,
    value: (it) => lookUp(it[key], name),
    write,
  }));
}

const READINGS = { title: "readings", value: (it) => it.count, write: exact };

function drawCharts(windows, measure) {
  if (windows.length === 0) return null;
  const overTime = ({ title, value, write }) => {
    const bars = windows.map((it) => ({ label: time(it.start), value: value(it), isWithheld: it.withheld }));
    const newest = bars.findLast((bar) => bar.value !== undefined);
    return barChart({
      title,
      bars,
      write,
      figure: newest && write(newest.value),
      ends: [bars[0].label, time(windows.at(-1).end)],
    });
  };
  const last = windows.findLast((it) => it.histogram);
  const histogram = ([name, buckets]) => {
    const bars = bucketNames(buckets).map((label, place) => ({ label, value: buckets.counts[place] }));
    const ends = bars.length > LABELLED_BUCKETS_MAX ? [bars[0].label, bars.at(-1).label] : null;
    return barChart({ title: `${name}, histogram at ${time(last.start)}`, bars, write: exact, ends });
  };
  const all = [...series(windows, measure), ...series(windows, "product", exact), READINGS];
  return [all.map(overTime), Object.entries(last?.histogram ?? {}).map(histogram)];
}

function bucketNames({ edges }) {
  const from = (edge, place) =>
    place + 1 < edges.length
      ? `${exact(edge)} to ${exact(BigInt(edges[place + 1]) - 1n)}`
      : `${exact(edge)} or more`;
  return [`below ${exact(edges[0])}`, ...edges.map(from)];
}

function drawFigures(windows) {
  const histograms = new Map(windows.flatMap((it) => Object.entries(it.histogram ?? {})));
  const buckets = ([name, histogram]) =>
    bucketNames(histogram).map((bucket, place) => ({
      title: `${name}, ${bucket}`,
      value: (it) => lookUp(it.histogram, name)?.counts[place],
      write: exact,
    }));
  const columns = [
    { title: "publishers", value: (it) => it.publishers, write: exact },
    READINGS,
    ...Object.keys(MEASURES).flatMap((key) => series(windows, key)),
    ...series(windows, "product", exact),
    ...[...histograms].flatMap(buckets),
  ];
  const cells = (it) => columns.map(({ value, write }) => (value(it) === undefined ? "–" : write(value(it))));
  const withheld = (it) => h("i.quiet", `withheld: fewer than ${count(it.min_publishers, "publisher")}`);
  const rows = windows
    .toReversed()
    .map((it) => [time(it.start), it.withheld ? withheld(it) : cells(it)].flat());
  const element = table(
    "Totals by window",
    ["Window", ...columns.map(({ title }) => title.split(", ").map((line) => h("div", line)))],
    rows,
  );
  for (const note of element.querySelectorAll("td > i")) note.parentNode.colSpan = columns.length;
  element.classList.add("figures");
  return element;
}
