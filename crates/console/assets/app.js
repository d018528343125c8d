// The frame around the pages: whose console this is, where to go, and keeping up with the zone.

import { call, takeToken } from "./api.js";
import { chip, fill, h, view } from "./dom.js";
import { topicLink } from "./format.js";
import { membersPage } from "./zone/members.js";
import { problem } from "./notices.js";
import { showOutbox } from "./outbox/panel.js";
import { place } from "./place.js";
import { requestsPage } from "./zone/requests.js";
import { topicPage } from "./topic.js";
import { zonesPage } from "./zone/zones.js";

const POLL_MS = 3000;
const part = (id) => document.getElementById(id);

let owner, overview;
/** Each page is `{title, element, update(overview), close?()}`. */
let page, pageLink;
let timer, newestPoll;

const showTrouble = view(part("trouble"), (failure, title) => failure && problem(failure, title));

const showNav = view(part("nav"), (current, topics, waiting) => {
  const link = (href, text, note) =>
    h("li", h("a", { href, "aria-current": href === current && "page" }, h("span", text), note));
  const zone = [
    owner.is_authority && link("#/members", "Members"),
    link("#/requests", "Requests", waiting > 0 && chip(waiting, "accent")),
    owner.is_authority && link("#/zones", "Zones"),
  ];
  const topic = ([name, lock]) => link(topicLink(name), name, lock !== "delegated" && h("small", lock));
  return [h("ul", zone), topics.length > 0 && [h("p.label", "Topics"), h("ul", topics.map(topic))]];
});

function draw() {
  if (!overview) return;
  if (!page) open();
  const waiting = (overview.requests ?? []).filter(({ state }) => state === "pending").length;
  showNav(
    pageLink,
    overview.topics.map(({ name, lock }) => [name, lock]),
    waiting,
  );
  page.update(overview);
}

function open() {
  const pages = new Map([["#/requests", requestsPage]]);
  if (owner.is_authority) pages.set("#/members", membersPage).set("#/zones", zonesPage);
  const topic = /^#\/topic\/([\w.-]+)$/.exec(place().path)?.[1];
  if (!topic && !pages.has(place().path)) {
    const first = overview.topics[0] ? topicLink(overview.topics[0].name) : "#/requests";
    history.replaceState(null, "", owner.is_authority ? "#/members" : first);
    return open();
  }
  pageLink = place().path;
  page = topic ? topicPage(owner, topic) : pages.get(pageLink)(owner);
  document.title = `${page.title} · ${owner.name} · Veilbus`;
  fill(part("page"), page.element);
}

async function poll() {
  clearTimeout(timer);
  const thisPoll = (newestPoll = Symbol());
  let failure;
  try {
    owner ??= await call("owner").then(showOwner);
    const answer = await call("overview");
    if (thisPoll === newestPoll) overview = answer;
  } catch (cause) {
    failure = cause;
  }
  if (thisPoll !== newestPoll) return;
  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
  if (failure)
    return showTrouble(failure, overview ? "This page may be out of date" : "Nothing can be shown");
  if (overview.trouble) showTrouble(overview.trouble, "No answer from the broker");
  else showTrouble(overview.difference, "The broker differs from what is shown");
  draw();
}

function showOwner(found) {
  const role = `${found.is_authority ? "Authority" : "Member"} of the zone ${found.zone}`;
  fill(part("owner"), h("strong", found.name), h("small.quiet", role));
  return found;
}

addEventListener("hashchange", () => {
  if (takeToken()) return location.reload();
  if (place().path === pageLink) return;
  page?.close?.();
  page = null;
  draw();
  part("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("stale", poll);
document.addEventListener("visibilitychange", () => document.hidden || poll());
// A file that misses the form must not take the page's place.
for (const kind of ["dragover", "drop"]) {
  addEventListener(kind, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
part("skip").addEventListener("click", () => part("main").focus());
takeToken();
showOutbox(part("outbox"));
poll();
