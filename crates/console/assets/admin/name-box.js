// A box for names, which suggests those that the zone has. A list of all of them could be thousands long.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { input } from "../forms.js";

let listCount = 0;

/**
 * @param {("members" | "teams" | "topics")[]} lists
 * @param {Attributes} [attributes]
 */
export function nameBox(lists, attributes = {}) {
  const suggestions = h("datalist", { id: `names-${++listCount}` });
  const box = input({ list: suggestions.id, autocapitalize: "none", ...attributes });

  async function suggest() {
    const typed = box.value;
    const filter = /[^\s,;]*$/.exec(typed)?.[0] ?? "";
    /** @type {ListPage<{name: string}>[]} */
    const pages = await Promise.all(lists.map((list) => call(`zone/${list}`, { filter })));
    if (box.value !== typed) return;
    const before = typed.slice(0, typed.length - filter.length);
    const options = pages.flatMap(({ rows }) =>
      rows.map(({ name }) => h("option", { value: before + name })),
    );
    box.after(fill(suggestions, options));
  }

  // Without suggestions the name can still be typed.
  for (const kind of ["focus", "input"]) box.addEventListener(kind, () => suggest().catch(() => {}));
  return box;
}
