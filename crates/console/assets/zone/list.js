// A list that the server filters, sorts and cuts into pages. The filter and the page are in the address.

import { call } from "../api.js";
import { card, chip, empty, h, view } from "../dom.js";
import { exact } from "../format.js";
import { input } from "../forms.js";
import { addressWith, goTo, place } from "../place.js";

/**
 * Keeps a control and a value of the address in step. Returns the function that sets the control.
 * @param {HTMLInputElement | HTMLSelectElement} control
 * @param {string} key
 * @param {string} [pageKey] The list goes back to its first page when the value changes.
 */
export function bind(control, key, pageKey = "page") {
  const isBox = control instanceof HTMLInputElement && control.type === "checkbox";
  control.addEventListener("input", () => {
    const value = isBox ? (control.checked ? "1" : "") : control.value;
    goTo({ [key]: value, [pageKey]: null }, { replace: true });
  });
  return () => {
    const value = place().query.get(key) ?? "";
    if (isBox) control.checked = value !== "";
    else if (control.value !== value) control.value = value;
  };
}

/**
 * @template Row
 * @typedef {object} ListOptions
 * @property {string} title
 * @property {string} route
 * @property {() => object} [wanted] What else the server is told.
 * @property {string} [prefix] Sets the list's keys in the address apart from those of another on the page.
 * @property {Content} [actions]
 * @property {Content} [above]
 * @property {string} none What to say of an empty list.
 * @property {string} [unknown] What to say if the server has no list.
 * @property {(rows: Row[]) => Content} draw
 */

/**
 * `update` also returns the server's answer, or `undefined` if a later call has overtaken it.
 * @template Row
 * @param {ListOptions<Row>} options
 * @returns {{element: HTMLElement, update: () => Promise<any>}}
 */
export function listCard({ title, route, wanted, prefix = "", actions, above, none, unknown, draw }) {
  const filterKey = `${prefix}filter`;
  const pageKey = `${prefix}page`;
  const search = input({ type: "search", placeholder: "Filter", "aria-label": `Filter ${title}` });
  const setSearch = bind(search, filterKey, pageKey);
  const total = h("span");
  const body = h("div.listing");
  const pager = h("div.pager");
  let newest = Symbol();

  const showTotal = view(
    total,
    (/** @type {number | undefined} */ rows) => rows !== undefined && chip(exact(rows)),
  );
  const showBody = view(body, (/** @type {Row[] | undefined} */ rows, /** @type {boolean} */ isFiltered) => {
    if (!rows) return empty(unknown ?? "This is unknown.");
    return rows.length > 0 ? draw(rows) : empty(isFiltered ? "Nothing matches." : none);
  });
  const showPager = view(
    pager,
    (/** @type {number} */ page, /** @type {(string | false)[]} */ links, pages) => {
      const [previous, next] = links;
      return (
        pages !== 1 && [
          previous && h("a", { href: previous, "aria-label": `Previous page of ${title}` }, "Previous"),
          h("span.quiet", `Page ${page} of ${pages}`),
          next && h("a", { href: next, "aria-label": `Next page of ${title}` }, "Next"),
        ]
      );
    },
  );

  async function update() {
    const thisCall = (newest = Symbol());
    setSearch();
    const asked = Number.parseInt(place().query.get(pageKey) ?? "");
    const query = { filter: search.value, page: Number.isSafeInteger(asked) && asked > 0 ? asked : 1 };
    /** @type {ListPage<Row> | null} */
    const answer = await call(`zone/${route}`, { ...query, ...wanted?.() });
    if (thisCall !== newest) return undefined;
    const { page = 1, pages = 1 } = answer ?? {};
    const link = (/** @type {number} */ to) => to >= 1 && to <= pages && addressWith({ [pageKey]: to });
    showTotal(answer?.total);
    showBody(answer?.rows, query.filter.trim() !== "");
    showPager(page, [link(page - 1), link(page + 1)], pages);
    return answer;
  }

  return { element: card(title, [total, h("div.actions", search, actions)], above, body, pager), update };
}
