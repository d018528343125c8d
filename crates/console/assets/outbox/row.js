// One send in the outbox, with what the user can do about it.

import { AWAY, call, post } from "../api.js";
import { button, chip, h, prose, view } from "../dom.js";
import { topicLink } from "../format.js";
import { dialog, field } from "../forms.js";
import { tellFailure } from "../notices.js";
import { isUnderWay, refresh } from "./sends.js";
import { statusOf, titleOf } from "./status.js";

/** The parts are drawn apart, so that a bar which moves does not take a button from under the pointer. */
export function row() {
  const words = h("div.words");
  const bar = h("progress");
  const buttons = h("div.actions");
  const showWords = view(words, describe);
  const showButtons = view(buttons, actions);

  /** @param {OutboxSend} send */
  function update(send) {
    const title = titleOf(send);
    showWords(title, send.topic, statusOf(send), explain(send));
    showButtons(send.id, title, choicesOf(send));
    const hasBar = send.kind === "file" && isUnderWay(send) && send.bytes_moved !== null;
    bar.hidden = !hasBar;
    bar.ariaLabel = `Progress: ${title}`;
    if (hasBar) bar.value = Number(send.bytes_moved) / send.bytes;
  }

  return { element: h("li", words, buttons, bar), update };
}

/**
 * @param {string} title
 * @param {string} topic
 * @param {OutboxStatus} status
 * @param {string | null} trouble
 */
function describe(title, topic, { word, tone, detail }, trouble) {
  return [
    h(
      "p.headline",
      chip(word, tone),
      h("bdi", { title }, title),
      topic && h("a", { href: topicLink(topic) }, topic),
    ),
    h("p.quiet", detail),
    trouble && h("p.quiet.trouble", "Cause: ", prose(trouble)),
  ];
}

/**
 * Why a send is held up. The next step is left out while the console is still trying by itself.
 * @param {OutboxSend} send
 */
function explain(send) {
  if (!send.trouble) return null;
  const { cause, hint } = send.trouble;
  return hint && !isUnderWay(send) ? `${cause}; ${hint}` : cause;
}

/** Each is given the send's id and its title. */
const ACTIONS = {
  /** @param {string} id */
  Cancel: (id) => act("cancel", id),
  /** @param {string} id */
  Retry: (id) => act("retry", id),
  /** A retry of a send that was to be cancelled only asks the broker. @param {string} id */
  "Check again": (id) => act("retry", id),
  "Show text": showText,
  Discard: discard,
  /** @param {string} id */
  Dismiss: (id) => clear([id]),
};

/**
 * @param {OutboxSend} send
 * @returns {(keyof typeof ACTIONS)[]}
 */
function choicesOf({ state, kind, wants_cancel }) {
  switch (state) {
    case "arriving":
    case "waiting":
      return wants_cancel ? [] : ["Cancel"];
    case "failed":
    case "unknown": {
      if (kind === "damaged") return ["Discard"];
      const again = wants_cancel ? "Check again" : "Retry";
      return kind === "text" ? [again, "Show text", "Discard"] : [again, "Discard"];
    }
    case "broken":
      return ["Dismiss"];
    default:
      return wants_cancel ? ["Dismiss"] : [];
  }
}

/**
 * @param {string} id
 * @param {string} title
 * @param {(keyof typeof ACTIONS)[]} choices
 */
function actions(id, title, choices) {
  return choices.map((name) => {
    const choose = () => ACTIONS[name](id, title).catch((failure) => report(failure, `${name}: ${title}`));
    return button(name, choose, { look: "small", label: `${name}: ${title}` });
  });
}

/**
 * @param {Failure} failure
 * @param {string} what
 */
export function report(failure, what) {
  const cause = failure.is_unanswered
    ? `${failure.cause}, so it is unknown whether this was done`
    : failure.cause;
  tellFailure({ ...failure, cause }, what);
}

/**
 * @param {string} route
 * @param {unknown} body
 */
const act = (route, body) => call(`outbox/${route}`, body).finally(refresh);

/** @param {string[]} ids */
export const clear = (ids) => act("clear", ids);

/**
 * @param {string} id
 * @param {string} title
 */
async function discard(id, title) {
  const about = "The outbox's copy is deleted. Whatever the broker has stored stays there.";
  const words = { title: "Discard this send?", verb: "Discard", look: "danger" };
  dialog(words, [h("p", h("bdi", title)), h("p.quiet", about)], () => clear([id]));
}

/** @param {string} id */
async function showText(id) {
  const response = await post("outbox/payload", JSON.stringify(id));
  const text = h("textarea", { rows: 8, readonly: true, autocomplete: "off" });
  text.value = await response.text().catch(() => Promise.reject(AWAY));
  const copy = () => navigator.clipboard.writeText(text.value);
  dialog({ title: "The text of this send", verb: "Copy" }, field("Text", text), copy);
  text.select();
}
