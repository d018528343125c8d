// The forms with which to search a topic, and to jump to a number.

import { NO_FILTERS, isFiltered, jumpTo, parseSeq } from "./address.js";
import { button, h } from "../dom.js";
import { field, form, input } from "../forms.js";

const SEARCH_CHARS_MAX = 200;
const SCOPE =
  "The search covers text, file names, subjects, headers, attributes and senders, in any letter case. " +
  "The contents of large files and texts, over 512 KiB, are not searched.";

/** @param {(query: LogQuery) => void} go */
export function searchForm(go) {
  const text = input({ type: "search", maxlength: SEARCH_CHARS_MAX });
  const subject = input({ placeholder: "icu/+/pulse", autocapitalize: "off" });
  const scope = h("p.quiet.scope", SCOPE);

  /** @param {LogFilters} filters */
  const search = (filters) => go({ place: { kind: "newest" }, filters });

  const clear = button("Clear", () => {
    search(NO_FILTERS);
    text.focus();
  });
  const fields = [field("Search", text), field("Subject filter", subject)];
  const submit = async () => search({ text: text.value, subject: subject.value.trim() });
  const element = form(fields, [h("button", "Find"), clear], submit);
  element.role = "search";

  /** @param {LogFilters} filters */
  function show(filters) {
    text.value = filters.text;
    subject.value = filters.subject;
    clear.hidden = !isFiltered(filters);
    scope.hidden = filters.text === "";
  }

  return { element, scope, show };
}

/** @param {(query: LogQuery) => void} go */
export function jumpForm(go) {
  const number = input({ inputmode: "numeric", placeholder: "#17" });
  return form(field("Go to number", number), h("button", "Go"), async () => {
    const seq = parseSeq(number.value);
    if (!seq) throw { cause: "give a whole number from 1, such as 17, #17 or 1,234" };
    go(jumpTo(seq));
  });
}
