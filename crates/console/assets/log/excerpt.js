// The entries that are on the page, and the numbers that they account for.

/**
 * @param {LogEntry} entry
 * @returns {entry is LogRemark}
 */
export const isRemark = (entry) => "seqs" in entry;

/** No entry within `seqs` is missing from `entries`, so the next pages can begin right at its two ends. */
export class Excerpt {
  /** @type {LogEntry[]} Oldest first. */
  entries = [];
  /** @type {Seqs | null} */
  seqs = null;

  /** How many messages or windows there are. */
  get length() {
    return this.entries.filter((it) => !isRemark(it)).length;
  }

  /**
   * Adds the entries of a range that lies right before the excerpt or right after it.
   * @param {LogEntry[]} entries
   * @param {Seqs} seqs
   */
  add(entries, seqs) {
    const known = this.seqs ?? seqs;
    const isOlder = seqs.start < known.start;
    this.entries = joinRanges(isOlder ? [...entries, ...this.entries] : [...this.entries, ...entries]);
    this.seqs = { start: Math.min(known.start, seqs.start), end: Math.max(known.end, seqs.end) };
  }

  /**
   * Drops the oldest entries, until there are at most `length` messages and as many remarks.
   * @param {number} length
   */
  trim(length) {
    let messages = 0;
    let remarks = 0;
    const last = this.entries.findLastIndex((it) => (isRemark(it) ? ++remarks : ++messages) > length);
    if (last < 0 || !this.seqs) return;
    const dropped = this.entries[last];
    this.seqs.start = Math.max(this.seqs.start, isRemark(dropped) ? dropped.seqs.end : dropped.seq + 1);
    this.entries = this.entries.slice(last + 1);
  }
}

/**
 * Makes one remark of neighbours that say the same. The server reads in stretches, which cut such ranges up.
 * @param {LogEntry[]} entries
 */
function joinRanges(entries) {
  /** @type {LogEntry[]} */
  const joined = [];
  for (const entry of entries) {
    const last = joined.at(-1);
    const isSame = last?.kind === entry.kind && entry.kind !== "rejected";
    if (isSame && isRemark(last) && isRemark(entry) && last.seqs.end === entry.seqs.start) {
      joined[joined.length - 1] = { ...last, seqs: { start: last.seqs.start, end: entry.seqs.end } };
    } else joined.push(entry);
  }
  return joined;
}
