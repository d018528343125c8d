// The zone and its links, drawn from left to right as messages flow.

import { card, chip, empty, h, heading, scroller, svg, table, view } from "../dom.js";
import { count, topicLink } from "../format.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [168, 64, 160, 28, 12];
/** An arrow bends over this width at the inner zone, and is straight under its label. */
const BEND = 56;
/** From best to worst. */
const TONES = ["good", "warn", "bad"];
const tone = (state) => ({ active: "good", stopped: "bad", "cut off": "bad" })[state] ?? "warn";

export function zonesPage(owner) {
  const body = h("div.stack");
  const show = view(body, (links, here) => [
    card(
      "Map",
      null,
      scroller("Map of the zones", drawing(links, here)),
      h("p.quiet", `Fingerprint of ${here.name}: `, h("code", here.fingerprint)),
    ),
    card(
      "Links",
      null,
      links.length > 0
        ? listing(links)
        : empty("No topic is linked. `veilbus link` carries one to another zone."),
    ),
  ]);

  function update({ topics, zone }) {
    const about = `${count(zone.members.length, "member")}, ${count(zone.brokers.length, "broker")}`;
    show(
      topics.flatMap(({ links }) => links),
      { name: owner.zone, about, fingerprint: zone.fingerprint },
    );
  }

  const top = heading(
    "Zones",
    "Where this zone's topics come from and go to. Zones beyond the next one downstream are not known here.",
  );
  return { title: "Zones", element: h("div.stack", top, body), update };
}

function listing(links) {
  const row = ({ topic, direction, zone, path, state, detail, fingerprint }) => [
    h("a", { href: topicLink(topic) }, topic),
    `${direction === "upstream" ? "from" : "to"} ${zone}`,
    path.join(" → "),
    [chip(state, tone(state)), detail && h("p.quiet", detail)],
    h("code", { title: fingerprint }, `${fingerprint.slice(0, 16)}…`),
  ];
  return table("Links by topic", ["Topic", "Link", "Path", "State", "Fingerprint"], links.map(row));
}

/** Two trees that meet at this zone. Names may clash, so a zone is known by the way to it from here. */
function graph(links, here) {
  const root = { ...here, column: 0 };
  const zones = new Map();
  for (const { direction, fingerprint, zone, path, topic, state } of links) {
    const [step, names] = direction === "upstream" ? [-1, path.slice(0, -1).reverse()] : [1, [zone]];
    let [inner, key] = [root, `${direction} ${fingerprint}`];
    for (const name of names) {
      key += ` ${name}`;
      if (!zones.has(key))
        zones.set(key, { name, about: direction, column: inner.column + step, inner, topics: [], tones: [] });
      const outer = zones.get(key);
      outer.topics.push(topic);
      // The state is of the link that ends here.
      if (inner === root) outer.tones.push(tone(state));
      inner = outer;
    }
  }
  return [root, ...[...zones.keys()].sort().map((key) => zones.get(key))];
}

function drawing(links, here) {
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
  const [width, height] = [columns.size * (WIDTH + GAP_X) - GAP_X, rows * (HEIGHT + GAP_Y) - GAP_Y].map(
    (it) => it + 2 * MARGIN,
  );
  const label = `${here.name} and ${count(zones.length - 1, "linked zone")}; the table below lists the links`;
  const frame = {
    viewBox: `0 0 ${width} ${height}`,
    "--width": `${width}px`,
    role: "img",
    "aria-label": label,
  };
  return svg("svg.map", frame, zones.slice(1).map(arrow), zones.map(box));
}

const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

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

function arrow(zone) {
  const [from, to] = zone.column < 0 ? [zone, zone.inner] : [zone.inner, zone];
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 9, to.y + HEIGHT / 2];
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
