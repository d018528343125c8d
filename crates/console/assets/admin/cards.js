// The dialogs in which the authority takes members' cards, and sees their fingerprints first.

import { call } from "../api.js";
import { chip, fill, h } from "../dom.js";
import { dialog, field, input } from "../forms.js";
import { problem } from "../notices.js";
import { fingerprint } from "../zone/words.js";
import { act } from "./act.js";

const CARDS_MAX = 25;
const CARD_BYTES_MAX = 64 << 10;

/** @param {Blob} file */
async function inspect(file) {
  if (file.size > CARD_BYTES_MAX) throw { cause: "it is over 64 KiB, so it is no card" };
  /** @type {InspectedCard} */
  const card = await call("admin/card", [...new Uint8Array(await file.arrayBuffer())]);
  return card;
}

/**
 * Takes cards as files or as pasted text. Only those whose fingerprints are on show are given.
 * @param {{multiple: boolean}} options
 */
function cardPicker({ multiple }) {
  const files = h("input", { type: "file", multiple });
  const pasted = h("textarea.token", { rows: 2, spellcheck: "false" });
  const list = h("div.stack", { "aria-live": "polite" });
  /** The list is empty while anything is unread or unreadable. @type {{card: InspectedCard, told: HTMLInputElement}[]} */
  let shown = [];
  let newest = Symbol();

  async function read() {
    const thisReading = (newest = Symbol());
    shown = [];
    const sources = [...(files.files ?? [])];
    if (pasted.value.trim()) sources.push(new File([pasted.value], "the pasted text"));
    const limit = multiple ? CARDS_MAX : 1;
    if (sources.length > limit) return void fill(list, problem({ cause: `give at most ${limit} at a time` }));
    const results = await Promise.allSettled(sources.map(inspect));
    if (thisReading !== newest) return;
    /** @type {typeof shown} */
    const cards = [];
    const rows = results.map((result, place) => {
      if (result.status === "rejected") return problem(result.reason, `Cannot use ${sources[place].name}`);
      const told = input();
      cards.push({ card: result.value, told });
      return cardRow(result.value, told);
    });
    fill(list, rows);
    if (cards.length === sources.length) shown = cards;
  }

  function value() {
    if (shown.length === 0) throw { cause: "choose or paste a card that can be read" };
    return shown.map(({ card, told }) => ({ text: card.text, fingerprint: told.value }));
  }

  files.addEventListener("change", read);
  pasted.addEventListener("input", read);
  const element = [
    field(
      multiple ? "Card files" : "Card file",
      files,
      "`veilbus join` writes `card.pub` in the member's home.",
    ),
    field("Or paste a card", pasted),
    list,
  ];
  return { element, value, names: () => shown.map(({ card }) => card.name).join(", ") };
}

/**
 * @param {InspectedCard} card
 * @param {HTMLInputElement} told
 */
function cardRow({ name, fingerprint: digits, present }, told) {
  const note = present === digits ? chip("a member already") : chip("another card has this name", "warn");
  return h(
    "div.member-card",
    h("p", h("strong", name), " ", present && note),
    fingerprint(digits),
    field(
      `The fingerprint that ${name} has told you`,
      told,
      "Anyone can make a card under any name. Compare all the digits, or paste them here to have them checked.",
    ),
  );
}

export function addMembers() {
  const cards = cardPicker({ multiple: true });
  dialog({ title: "Add members", verb: "Add" }, cards.element, async (closed) => {
    await act(`Add ${cards.names()}`, { action: "add_members", cards: cards.value() }, closed);
  });
}

/** @param {string} member */
export function replaceCard(member) {
  const title = `Replace the card of ${member}`;
  const cards = cardPicker({ multiple: false });
  const about = h(
    "p.quiet",
    "For a lost machine: the old card is revoked, and the new one gets its grants and teams.",
  );
  dialog({ title, verb: "Replace", look: "danger" }, [about, cards.element], async (closed) => {
    await act(title, { action: "replace_card", member, card: cards.value()[0] }, closed);
  });
}
