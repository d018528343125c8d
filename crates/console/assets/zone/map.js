// The zone and its links, drawn from left to right as messages flow.

import { svg } from "../dom.js";
import { count } from "../format.js";
import { linkTone } from "./words.js";

const WIDTH = 168;
const HEIGHT = 64;
const GAP_X = 160;
const GAP_Y = 28;
const MARGIN = 12;
/** An arrow bends over this width at the inner zone, and is straight under its label. */
const BEND = 56;
/** From best to worst. @type {Tone[]} */
const TONES = ["good", "neutral", "warn", "bad"];

/**
 * @typedef {object} Box A zone on the map.
 * @property {string} name
 * @property {string} about
 * @property {number} column It is negative upstream.
 * @property {Box} [inner] The next zone on the way to this console's.
 * @property {string[]} topics
 * @property {Tone[]} tones
 * @property {number} x
 * @property {number} y
 */

/**
 * Two trees that meet at this zone. Names may clash, so a zone is known by the way to it from here.
 * @param {LinkInfo[]} links
 * @param {{name: string, about: string}} here
 */
function graph(links, here) {
  const blank = () => ({ topics: [], tones: [], x: 0, y: 0 });
  /** @type {Box} */
  const root = { ...here, ...blank(), column: 0 };
  /** @type {Map<string, Box>} */
  const zones = new Map();
  for (const link of links) {
    const isUpstream = link.direction === "upstream";
    let inner = root;
    let key = `${link.direction} ${link.fingerprint}`;
    for (const name of isUpstream ? link.path.slice(0, -1).reverse() : [link.zone]) {
      key += ` ${name}`;
      const column = inner.column + (isUpstream ? -1 : 1);
      /** @type {Box} */
      const outer = zones.get(key) ?? { name, about: link.direction, column, inner, ...blank() };
      zones.set(key, outer);
      outer.topics.push(link.topic);
      // The state is of the link that ends here.
      if (inner === root) outer.tones.push(linkTone(link));
      inner = outer;
    }
  }
  const sorted = [...zones].sort(([one], [other]) => one.localeCompare(other));
  return [root, ...sorted.map(([, zone]) => zone)];
}

/**
 * @param {LinkInfo[]} links
 * @param {{name: string, about: string}} here
 */
export function drawMap(links, here) {
  const zones = graph(links, here);
  const columns = Map.groupBy(zones, ({ column }) => column);
  const first = Math.min(...columns.keys());
  const rows = Math.max(...[...columns.values()].map(({ length }) => length));
  for (const [column, members] of columns) {
    members.forEach((zone, row) => {
      zone.x = MARGIN + (column - first) * (WIDTH + GAP_X);
      zone.y = MARGIN + (row + (rows - members.length) / 2) * (HEIGHT + GAP_Y);
    });
  }
  const width = columns.size * (WIDTH + GAP_X) - GAP_X + 2 * MARGIN;
  const height = rows * (HEIGHT + GAP_Y) - GAP_Y + 2 * MARGIN;
  const label = `${here.name} and ${count(zones.length - 1, "linked zone")}; the table below lists the links`;
  const frame = {
    viewBox: `0 0 ${width} ${height}`,
    "--width": `${width}px`,
    role: "img",
    "aria-label": label,
  };
  return svg("svg.map", frame, zones.map(arrow), zones.map(box));
}

/**
 * @param {string} text
 * @param {number} length
 */
const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** @param {Box} zone */
function box({ name, about, column, x, y }) {
  return svg(
    column === 0 ? "g.zone.own" : "g.zone",
    { transform: `translate(${x} ${y})` },
    svg("title", name),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 12 }),
    svg("text.name", { x: WIDTH / 2, y: 28 }, clipped(name, 16)),
    svg("text", { x: WIDTH / 2, y: 47 }, about),
  );
}

/** @param {Box} zone */
function arrow(zone) {
  if (!zone.inner) return null;
  const [from, to] = zone.column < 0 ? [zone, zone.inner] : [zone.inner, zone];
  const x1 = from.x + WIDTH;
  const y1 = from.y + HEIGHT / 2;
  const x2 = to.x - 9;
  const y2 = to.y + HEIGHT / 2;
  const [start, end] = from === zone ? [x2 - BEND, x2] : [x1, x1 + BEND];
  const middle = (start + end) / 2;
  const aside = y1 === y2 ? 0 : (Math.sign(zone.column) * BEND) / 2;
  const text = zone.topics.length > 1 ? count(zone.topics.length, "topic") : clipped(zone.topics[0], 14);
  return svg(
    `g.link.${TONES.findLast((it) => zone.tones.includes(it)) ?? "far"}`,
    svg("title", zone.topics.join(", ")),
    svg("path.line", { d: `M${x1} ${y1} H${start} C${middle} ${y1} ${middle} ${y2} ${end} ${y2} H${x2}` }),
    svg("path.head", { d: `M${x2} ${y2 - 5} l9 5 l-9 5 z` }),
    svg("text", { x: (x1 + x2) / 2 + aside, y: zone.y + HEIGHT / 2 - 8 }, text),
  );
}
