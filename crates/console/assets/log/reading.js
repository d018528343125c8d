// Loading one page of a log and, if that is the newest, following the topic from there. Nothing here draws.

import { listen } from "./answer.js";
import { Excerpt } from "./excerpt.js";

/** A feed that is further behind than this is not live. */
const LAG_MAX = 2000;
const RETRY_MS = 1000;
/** The broker logs each refusal, so those are retried less often. */
const DENIED_RETRY_MS = 2000;

/**
 * @typedef {object} Setback Why the last attempt has ended.
 * @property {Failure} failure
 * @property {"transient" | "denied" | "final"} kind
 */

export class Reading {
  /** @type {LogHead | null} */
  head = null;
  excerpt = new Excerpt();
  /** @type {Map<string, LogUpload>} */
  uploads = new Map();
  /** @type {LogProgress | null} */
  progress = null;
  /** @type {LogOutcome | null} What a jump has found. */
  outcome = null;
  /** Whether the page is complete. */
  isLoaded = false;
  /** Whether the user has paused the feed, or stopped the search. */
  isHeld = false;
  /** Whether a request is under way. */
  isRunning = false;
  /** @type {"connecting" | "attached" | "detached"} */
  feed = "connecting";
  /** Where the log ends, by the broker's last word. */
  endSeq = 0;
  /** @type {string | null} What is wrong with the broker's copy of the log. */
  trouble = null;
  /** @type {Date | null} When the broker was last heard from, if it is silent. */
  silentSince = null;
  isConsoleSilent = false;
  /** @type {Setback | null} */
  setback = null;
  /** How many rejections there have been, counting those that the feed has pushed off the page. */
  rejections = 0;
  /** @type {Failure | null} */
  lastRejection = null;

  /** @type {LogEntry[]} The entries whose `covered` line has yet to come. */
  #pending = [];
  /** How many entries the feed has brought since the page was loaded. */
  #fed = 0;
  #request = new AbortController();
  #retry = 0;
  #changed;

  /**
   * @param {string} topic
   * @param {LogQuery} query
   * @param {() => void} changed
   */
  constructor(topic, query, changed) {
    this.topic = topic;
    this.query = query;
    this.#changed = changed;
  }

  get follows() {
    return this.query.place.kind === "newest";
  }

  get isBehind() {
    return this.endSeq - (this.excerpt.seqs?.end ?? 0) > LAG_MAX;
  }

  /** Loads the page afresh. */
  reload() {
    this.isLoaded = false;
    this.resume();
  }

  /** Goes on with the feed, or else loads the page. */
  resume() {
    this.isHeld = false;
    this.#run();
  }

  hold() {
    this.isHeld = true;
    this.#release();
  }

  /** A hidden tab lets go of its feed, since a browser has only six connections for all of them. */
  handleVisibility() {
    if (this.isLoaded && !this.isHeld && this.setback?.kind !== "final") this.#run();
  }

  /**
   * The zone still lists the topic, so a refusal may be over: the topic or the grant may have been made again.
   * @param {TopicLog} log
   */
  handleListing(log) {
    if (!this.isRunning) this.endSeq = Math.max(this.endSeq, log.next_seq ?? 0);
    this.#changed();
    if (this.setback?.kind !== "denied" || this.isHeld || this.isRunning || this.#retry) return;
    this.#retry = setTimeout(() => this.#run(), DENIED_RETRY_MS);
  }

  #release() {
    this.#request.abort();
    clearTimeout(this.#retry);
    this.#retry = 0;
    this.#pending = [];
    this.isRunning = false;
    this.isConsoleSilent = false;
    this.feed = "connecting";
    this.#changed();
  }

  #run() {
    this.#release();
    const { topic, query, head } = this;
    if (!this.isLoaded) this.#listen("log/page", { topic, ...query });
    else if (this.follows && !document.hidden) {
      const from = this.excerpt.seqs?.end;
      this.#listen("log/feed", { topic, first_epoch: head?.first_epoch, from, filters: query.filters });
    }
  }

  /**
   * @param {string} route
   * @param {unknown} body
   */
  #listen(route, body) {
    this.#request = new AbortController();
    this.isRunning = true;
    const listener = {
      signal: this.#request.signal,
      take: (/** @type {LogLine} */ line) => {
        this.isConsoleSilent = false;
        if (this.setback?.failure.is_unanswered) this.setback = null;
        this.#take(line);
        this.#changed();
      },
      doubt: () => {
        this.isConsoleSilent = true;
        this.#changed();
      },
    };
    listen(route, body, listener).catch((failure) =>
      this.#fail({ failure, kind: failure.is_unanswered ? "transient" : "final" }),
    );
  }

  /** @param {Setback} setback */
  #fail(setback) {
    this.setback = setback;
    this.#release();
    if (setback.kind === "transient") this.#retry = setTimeout(() => this.#run(), RETRY_MS);
    else this.silentSince = null;
  }

  /** @param {LogLine} line */
  #take(line) {
    switch (line.kind) {
      case "begun":
        return this.#begin(line);
      case "target":
        this.outcome = line.outcome;
        return;
      case "progress":
        this.progress = line;
        return;
      case "covered":
        return this.#cover(line.seqs);
      case "done":
        this.isLoaded = true;
        return this.#run();
      case "remade":
        this.#clear();
        return this.reload();
      case "attached":
        this.feed = "attached";
        this.endSeq = line.end_seq;
        this.trouble = line.trouble;
        this.setback = null;
        this.silentSince = null;
        return this.#skipAhead();
      case "detached":
        this.feed = "detached";
        return;
      case "awaited":
        return;
      case "heard":
        this.silentSince = null;
        return;
      case "silent":
        this.silentSince ??= new Date(Date.now() - line.ms);
        return;
      case "incomplete":
        this.uploads.set(line.publisher, line);
        return;
      case "ended": {
        const lasting = line.failure.is_denial ? "denied" : "final";
        return this.#fail({ failure: line.failure, kind: line.is_transient ? "transient" : lasting });
      }
      default:
        this.#pending.push(line);
    }
  }

  #clear() {
    this.excerpt = new Excerpt();
    this.uploads.clear();
    this.progress = null;
    this.outcome = null;
    this.rejections = 0;
    this.#fed = 0;
  }

  /** @param {LogHead} head */
  #begin(head) {
    this.#clear();
    this.head = head;
    this.endSeq = head.end_seq;
    this.trouble = head.trouble;
    this.setback = null;
    this.silentSince = null;
  }

  /** @param {Seqs} seqs */
  #cover(seqs) {
    const entries = this.#pending.splice(0);
    this.excerpt.add(entries, seqs);
    for (const entry of entries) {
      if (entry.kind !== "rejected") continue;
      this.rejections += 1;
      this.lastRejection = entry.failure;
    }
    if (!this.isLoaded || !this.head) return;
    this.#fed += entries.length;
    this.excerpt.trim(this.head.length);
  }

  /** If a feed has fallen behind a flood of messages, the newest page is near the log's end and quick to find. */
  #skipAhead() {
    if (this.isBehind && this.head && this.#fed > this.head.length) this.reload();
  }
}
