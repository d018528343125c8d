// Numbers, times and names as people read them.

/** @param {Exact | bigint} value */
export const exact = (value) => BigInt(value).toLocaleString();

/** @param {number} value */
export const decimal = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 3 });

/** @param {number} value */
export const brief = (value) =>
  value.toLocaleString(undefined, { notation: "compact", maximumSignificantDigits: 3 });

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/**
 * The date is left out if it is today's.
 * @param {string} text
 */
export function time(text) {
  const date = new Date(text);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: "medium", dateStyle: isToday ? undefined : "medium" });
}

/** @param {string} text */
export const date = (text) =>
  new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {Partial<Rights>} rights */
export const verbs = ({ publish, subscribe }) =>
  [publish && "publish", subscribe && "read"].filter(Boolean).join(" and ");

/**
 * `constructor` is a fine name for a topic or a field.
 * @template Value
 * @param {Record<string, Value> | null | undefined} object
 * @param {string} name
 */
export const lookUp = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);

/** @param {string} name */
export const topicLink = (name) => `#/topic/${name}`;
