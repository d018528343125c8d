// A topic's page. It has the parts that the owner's rights call for.

import { confirmButton } from "../admin/confirm.js";
import { grant } from "../admin/grants.js";
import { deleteTopic, setTopic } from "../admin/topics.js";
import { call } from "../api.js";
import { button, card, empty, fill, h, heading, view } from "../dom.js";
import { count, size } from "../format.js";
import { reader as openReader } from "../log/reader.js";
import { compose } from "../outbox/compose.js";
import { accessCard } from "./access.js";
import { publishersBehind } from "./behind.js";
import { askButton } from "./requests.js";
import { duration, exactSize, isLimited, linkState, markChip, reading } from "./words.js";

/**
 * @param {Owner} owner
 * @param {string} name
 * @returns {Page}
 */
export function topicPage(owner, name) {
  /** @type {TopicFacts | null} */
  let facts = null;
  /** The reader, and what it was opened for. @type {{key: string, part: ReturnType<typeof openReader>} | null} */
  let open = null;
  let hasHadAccess = false;
  let isClosed = false;

  const admin = owner.is_authority ? adminParts(name, () => facts) : null;
  const about = h("p.quiet");
  const actions = h("div.actions");
  const links = h("div");
  const sending = h("div");
  const unread = h("div");
  const log = h("div");
  const top = heading(name, null, actions);
  top.querySelector("p")?.replaceWith(about);

  const showActions = view(actions, (/** @type {Mark} */ mark, /** @type {Rights | null} */ rights) => [
    markChip(mark),
    admin ? rights && admin.buttons() : askFor(name, rights, Boolean(facts?.aggregate)),
  ]);
  const showLinks = view(links, drawLinks);
  const showForm = view(sending, (/** @type {TopicShape | null} */ shape) => shape && compose(shape));
  const showUnread = view(unread, whyUnread);

  /**
   * A reader starts afresh when the grant changes, or the topic is another of the same name.
   * @param {TopicShape | null} shape
   */
  function showLog(shape) {
    const key = facts?.rights.subscribe ? JSON.stringify([facts.first_epoch, facts.reads]) : null;
    if (open && open.key !== key) {
      open.part.close();
      open = null;
      fill(log);
    }
    if (!open && key && shape) {
      open = { key, part: openReader(shape) };
      fill(log, open.part.element);
    }
    if (facts) open?.part.update(facts);
  }

  async function update() {
    /** @type {[TopicEntry, unknown]} */
    const [entry] = await Promise.all([call("zone/topic", name), admin?.access.update()]);
    if (isClosed) return;
    facts = entry.facts;
    // Without what each message changes, so that a form is not drawn again under the user's hands.
    const shape = facts && { name, attributes: facts.attributes, aggregate: facts.aggregate };
    const isUsable = Boolean(facts?.rights.publish || facts?.rights.subscribe);
    hasHadAccess ||= isUsable;
    fill(about, facts && describe(owner, facts));
    showActions(entry.mark, facts?.rights ?? null);
    showLinks(facts?.links ?? []);
    admin?.update();
    showForm(facts?.rights.publish ? shape : null);
    showLog(shape);
    showUnread(isUsable ? null : { name, owner, mark: entry.mark, exists: Boolean(facts), hasHadAccess });
  }

  function close() {
    isClosed = true;
    open?.part.close();
  }

  const element = h("div.stack", top, links, admin?.access.element, sending, unread, log);
  return { title: name, element, update, close };
}

/**
 * @param {string} topic
 * @param {() => TopicFacts | null} facts The newest that the page has.
 */
function adminParts(topic, facts) {
  /** @param {(topic: string, facts: TopicFacts) => void} openDialog */
  const withFacts = (openDialog) => () => {
    const known = facts();
    if (known) openDialog(topic, known);
  };
  const behind = publishersBehind(topic);
  const actions = button("Grant…", withFacts(grant), { look: "primary" });
  const access = accessCard({ topic }, { actions, above: behind.element });
  access.element.hidden = true;
  const about = "The topic gets new keys. Its members carry on without a break.";
  const rotation = {
    text: "Rotate…",
    title: `Start a new epoch of ${topic}`,
    verb: "Rotate",
    about,
    isDangerous: false,
  };
  const buttons = () => [
    h("a", { href: `#/audit?topic=${topic}` }, "Audit"),
    button("Settings…", withFacts(setTopic), { look: "small" }),
    confirmButton(rotation, { action: "rotate", topic }),
    button("Delete…", withFacts(deleteTopic), { look: "small" }),
  ];

  function update() {
    const known = facts();
    access.element.hidden = !known;
    if (known) behind.update(known);
  }

  return { access, buttons, update };
}

/**
 * A member of an aggregate topic may have one of the two rights only.
 * @param {string} name
 * @param {Rights | null} rights
 * @param {boolean} isAggregate
 */
function askFor(name, rights, isAggregate) {
  const { publish = false, subscribe = false } = rights ?? {};
  const isComplete = isAggregate ? publish || subscribe : publish && subscribe;
  return !isComplete && askButton(name, { subscribe: !subscribe, publish: subscribe });
}

/**
 * @param {Owner} owner
 * @param {TopicFacts} topic
 */
function describe(owner, topic) {
  const limits = [
    topic.retain_s && duration(topic.retain_s),
    topic.retain_bytes && exactSize(topic.retain_bytes),
  ];
  const facts = [
    `${topic.lock} lock`,
    topic.links.some((link) => link.direction === "upstream") && `from the zone ${topic.zone}`,
    `epoch ${topic.epoch}`,
    topic.compress !== "none" && `compressed with ${topic.compress}`,
    limits.some(Boolean) && `keeps ${limits.filter(Boolean).join(" or ")}`,
    topic.messages === null ? "size unknown" : count(topic.messages, topic.aggregate ? "window" : "message"),
    describeSize(topic),
    topic.rotation_due && "a rotation is due",
    !owner.is_authority &&
      topic.rights.subscribe &&
      isLimited(topic.reads) &&
      `you read ${reading(topic.reads)}`,
  ];
  return facts.filter(Boolean).join(" · ");
}

/** @param {TopicFacts} topic */
function describeSize({ bytes, key_bytes, upload_bytes }) {
  if (bytes === null || key_bytes === null) return null;
  const uploads = upload_bytes ? ` and ${size(upload_bytes)} in unfinished uploads` : "";
  return `${size(bytes)}, of which ${size(key_bytes)} in keys${uploads}`;
}

/** @param {LinkInfo[]} links */
function drawLinks(links) {
  const rows = links.map((link) =>
    h("li", h("strong", `${link.direction === "upstream" ? "From" : "To"} ${link.zone} `), linkState(link)),
  );
  return links.length > 0 && card("Links", null, h("ul.stack", rows));
}

/** @param {{name: string, owner: Owner, mark: Mark, exists: boolean, hasHadAccess: boolean} | null} topic */
function whyUnread(topic) {
  if (!topic) return null;
  const { name, owner, mark, exists, hasHadAccess } = topic;
  if (!owner.is_authority) {
    return empty(
      hasHadAccess
        ? "Your access to this topic has ended."
        : "This home knows of no grant of yours on this topic.",
    );
  }
  if (mark === "removed")
    return empty("The topic is deleted here. Until the broker has that, its members can use it.");
  if (!exists) return empty("The zone has no such topic.");
  const words = {
    text: "Read as the authority…",
    title: `Read ${name} as the authority`,
    verb: "Sign and read",
    about:
      "The authority becomes a reader of the whole history. That stays on record, and members can see it.",
    isDangerous: false,
  };
  const about = "The authority does not read this topic. To do so it signs a grant to itself.";
  return card("Contents", confirmButton(words, { action: "read", topic: name }), h("p.quiet", about));
}
