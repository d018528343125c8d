// The page of the zone's links.

import { card, h, heading, scroller, table, view } from "../dom.js";
import { count } from "../format.js";
import { listCard } from "./list.js";
import { drawMap } from "./map.js";
import { fingerprint, linkState, topicAnchor } from "./words.js";

const TITLES = ["Topic", "Link", "Path", "State", "Fingerprint"];

/** @param {Owner} owner */
export function zonesPage(owner) {
  const map = h("div");
  const showMap = view(
    map,
    (/** @type {LinkInfo[]} */ links, /** @type {string} */ about, /** @type {string} */ digits) =>
      card(
        "Map",
        null,
        scroller("Map of the zones", drawMap(links, { name: owner.zone, about })),
        h("p.quiet", `Fingerprint of ${owner.zone}: `, fingerprint(digits)),
      ),
  );
  const list = listCard({
    title: "Links",
    route: "links",
    none: "No topic is linked. `veilbus link` carries one to another zone.",
    draw: (/** @type {LinkInfo[]} */ links) => table("Links by topic", TITLES, links.map(row)),
  });

  async function update() {
    /** @type {LinksPage | undefined} */
    const zone = await list.update();
    if (!zone) return;
    showMap(
      zone.all,
      `${count(zone.members, "member")}, ${count(zone.brokers.length, "broker")}`,
      zone.fingerprint,
    );
  }

  const about =
    "Where this zone's topics come from and go to. Zones beyond the next one downstream are not known here.";
  return { title: "Zones", element: h("div.stack", heading("Zones", about), map, list.element), update };
}

/** @param {LinkInfo} link */
const row = (link) => [
  topicAnchor(link.topic),
  `${link.direction === "upstream" ? "from" : "to"} ${link.zone}`,
  link.path.join(" → "),
  h("div", linkState(link)),
  h("code", { title: link.fingerprint }, `${link.fingerprint.slice(0, 16)}…`),
];
