// What is typed into a topic's form. The server keeps it, sealed; the browser's storage never has it.

import { call, post } from "../api.js";
import { drawId } from "./handover.js";

const SAVE_DELAY_MS = 300;
const SAVE_RETRY_MS = 3000;
/** A browser finishes at most 64 KiB of calls after their page has gone. */
const KEEPALIVE_BYTES_MAX = 32 << 10;

const page = drawId();
/** @type {Map<string, Draft>} */
const drafts = new Map();

/** @param {string} topic */
export function draftOf(topic) {
  const draft = drafts.get(topic) ?? new Draft(topic);
  drafts.set(topic, draft);
  return draft;
}

/**
 * A message's text and a reading's values are emptied by a send. The subject and the attributes stay for the next.
 * @param {string} name
 */
const isPayload = (name) => name === "message" || name.startsWith("value:");

/**
 * @param {OutboxControl} control
 * @returns {control is HTMLInputElement & {type: "checkbox"}}
 */
const isCheckbox = (control) => control.type === "checkbox";

/** @param {OutboxControl} control */
export const valueOf = (control) => (isCheckbox(control) ? String(control.checked) : control.value);

class Draft {
  /** The id of a send of exactly these fields. It lasts until they change, so that no repeat is stored twice. */
  #id = drawId();
  /** @type {Map<string, string>} */
  #fields = new Map();
  /** @type {Map<string, OutboxControl>} */
  #controls = new Map();
  #version = 0;
  #savedVersion = 0;
  /** The version in which the payload was last edited. */
  #payloadVersion = 0;
  #timer = 0;
  /** @type {Failure | null} */
  #trouble = null;
  /** @type {(trouble: Failure | null) => void} */
  #showTrouble = () => {};
  #topic;

  /** @param {string} topic */
  constructor(topic) {
    this.#topic = topic;
    call("outbox/draft", { topic }).then(
      (saved) => saved && this.#restore(saved),
      (failure) => this.#report(failure),
    );
  }

  /**
   * Fills a form's controls, and follows them from now on.
   * @param {Map<string, OutboxControl>} controls
   * @param {(trouble: Failure | null) => void} showTrouble Is told why the draft is not kept, and when it is again.
   */
  bind(controls, showTrouble) {
    this.#controls = controls;
    this.#showTrouble = showTrouble;
    for (const [name, control] of controls) {
      control.addEventListener("input", () => this.#edit(name, valueOf(control)));
    }
    this.#show();
    showTrouble(this.#trouble);
  }

  /**
   * Has `hand` pass the draft to the outbox. Then it empties the payload, unless another was typed meanwhile.
   * @param {(id: string) => Promise<OutboxAccepted>} hand
   */
  async send(hand) {
    const id = this.#id;
    const version = this.#version;
    // With the id saved first, a page that is loaded later can tell whether the draft was sent.
    await this.save();
    const { is_repeat } = await hand(id);
    if (this.#payloadVersion <= version) this.#emptyPayload();
    return { id, is_repeat };
  }

  async save() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    const version = this.#version;
    if (version === this.#savedVersion) return;
    const body = this.#body();
    try {
      await post("outbox/save-draft", body, { keepalive: body.size <= KEEPALIVE_BYTES_MAX });
      this.#savedVersion = Math.max(this.#savedVersion, version);
      this.#report(null);
    } catch (failure) {
      this.#report(/** @type {Failure} */ (failure));
      this.#saveAfter(SAVE_RETRY_MS);
    }
  }

  /** Whether the draft might not be saved if the page went now. */
  isAtRisk() {
    if (this.#version === this.#savedVersion) return false;
    return this.#trouble !== null || this.#body().size > KEEPALIVE_BYTES_MAX;
  }

  #body() {
    const fields = Array.from(this.#fields, ([name, value]) => [name, value.toWellFormed()]);
    const draft = { id: this.#id, page, version: this.#version, fields };
    return new Blob([JSON.stringify({ topic: this.#topic, draft })]);
  }

  /** @param {OutboxSavedDraft} saved */
  #restore({ draft, is_sent }) {
    const kept = draft.fields.filter(([name]) => !(is_sent && isPayload(name)));
    // What was typed while the answer was on its way comes first.
    this.#fields = new Map([...kept, ...this.#fields]);
    if (this.#version > 0 || is_sent) this.#change();
    else this.#id = draft.id;
    this.#show();
  }

  /**
   * @param {string} name
   * @param {string} value
   */
  #edit(name, value) {
    this.#fields.set(name, value);
    this.#change();
    if (isPayload(name)) this.#payloadVersion = this.#version;
  }

  #emptyPayload() {
    this.#fields = new Map([...this.#fields].filter(([name]) => !isPayload(name)));
    this.#change();
    this.#show();
  }

  #change() {
    this.#id = drawId();
    this.#version += 1;
    this.#saveAfter(SAVE_DELAY_MS);
  }

  /** @param {number} ms */
  #saveAfter(ms) {
    this.#timer ||= setTimeout(() => this.save(), ms);
  }

  #show() {
    for (const [name, control] of this.#controls) {
      const value = this.#fields.get(name) ?? "";
      if (isCheckbox(control)) control.checked = value === "true";
      else if (control.value !== value) control.value = value;
    }
  }

  /** @param {Failure | null} trouble */
  #report(trouble) {
    this.#trouble = trouble;
    this.#showTrouble(trouble);
  }
}

const saveAll = () => drafts.forEach((draft) => draft.save());

document.addEventListener("visibilitychange", saveAll);
addEventListener("beforeunload", (event) => {
  saveAll();
  if ([...drafts.values()].some((draft) => draft.isAtRisk())) event.preventDefault();
});
