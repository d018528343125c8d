// Where the user is. Each place has an address: a page's path, and a query for what the page shows.

/** For `#/topic/vitals?at=17` the path is `#/topic/vitals`. */
export function place() {
  const [path, ...query] = location.hash.split("?");
  return { path, query: new URLSearchParams(query.join("?")) };
}

/** @typedef {Record<string, string | number | null>} QueryChanges An empty or `null` value is taken out. */

/**
 * The address of the present page, with these changes to its query.
 * @param {QueryChanges} changes
 */
export function addressWith(changes) {
  const { path, query } = place();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === "") query.delete(name);
    else query.set(name, String(value));
  }
  return query.size > 0 ? `${path}?${query}` : path;
}

/**
 * Changes the query. The page stays, and gets a `hashchange` event, as it does from Back and Forward.
 * With `replace` the history gets no new entry, which suits typing in a filter.
 * @param {QueryChanges} changes
 */
export function goTo(changes, { replace = false } = {}) {
  if (replace) location.replace(addressWith(changes));
  else location.assign(addressWith(changes));
}
