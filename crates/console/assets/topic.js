// A topic's page. It has the parts that the owner's rights call for.

import { compose } from "./outbox/compose.js";
import { card, empty, fill, h, heading, view } from "./dom.js";
import { count, lookUp, size } from "./format.js";
import { access, limits, readButton } from "./zone/grants.js";
import { reader as openReader } from "./log/reader.js";
import { askButton } from "./zone/requests.js";

export function topicPage(owner, name) {
  const [top, grants, sending, unread, reading] = Array.from({ length: 5 }, () => h("div"));
  const showTop = view(top, (facts, ask) => heading(name, facts, ask && askButton(name, ask)));
  const showGrants = view(grants, access);
  const showForm = view(sending, (shape) => shape && compose(shape));
  const showUnread = view(unread, (isKnown) => isKnown !== null && whyUnread(owner, name, isKnown));
  let reader;

  function update(overview) {
    const topic = overview.topics.find((it) => it.name === name);
    const { publish, subscribe } = lookUp(overview.rights, name) ?? {};
    // Without what each message changes, so that a form is not drawn again under the user's hands.
    const shape = topic && { name, attributes: topic.attributes, aggregate: topic.aggregate };
    const isComplete = topic?.aggregate ? publish || subscribe : publish && subscribe;
    showTop(
      topic && describe(owner, topic),
      !owner.is_authority && !isComplete && { subscribe: !subscribe, publish: !!subscribe },
    );
    if (overview.zone) showGrants(topic && { ...shape, ...holders(topic) }, overview.zone);
    showForm(publish && shape);
    if (subscribe && topic && !reader) {
      reader = openReader(shape);
      fill(reading, reader.element);
    }
    if (topic) reader?.update(topic);
    showUnread(reader || publish ? null : Boolean(topic));
  }

  const element = h("div.stack", top, grants, sending, unread, reading);
  return { title: name, element, update, close: () => reader?.close() };
}

const holders = ({ grants, publishers, per_publisher_keys, links }) => ({
  grants,
  publishers,
  per_publisher_keys,
  links,
});

function describe(owner, topic) {
  const own = topic.grants.find(
    (grant) => grant.name === owner.name && grant.authority === owner.is_authority,
  );
  const facts = [
    `${topic.lock} lock`,
    topic.links.some((link) => link.direction === "upstream") && `from the zone ${topic.zone}`,
    `epoch ${topic.epoch}`,
    topic.compress !== "none" && `compressed with ${topic.compress}`,
    topic.messages !== null && count(topic.messages, topic.aggregate ? "window" : "message"),
    topic.bytes !== null && describeSize(topic),
    topic.rotation_due && "a rotation is due",
    own && !own.authority && limits(own) && `you read ${limits(own)}`,
  ];
  return facts.filter(Boolean).join(" · ");
}

function describeSize({ bytes, key_bytes, upload_bytes }) {
  const uploads = upload_bytes ? ` and ${size(upload_bytes)} in unfinished uploads` : "";
  return `${size(bytes)}, of which ${size(key_bytes)} in keys${uploads}`;
}

function whyUnread(owner, name, isKnown) {
  if (!owner.is_authority) return empty("You have no grant on this topic.");
  if (!isKnown) return empty("The zone has no such topic.");
  const about =
    "The authority does not read this topic. To do so it signs a grant to itself, which the topic's members can see.";
  return card("Contents", readButton(name), h("p.quiet", about));
}
