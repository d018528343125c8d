// The types that all the pages share.

/** Why something failed. The server sends this, and the pages throw it. */
interface Failure {
  cause: string;
  hint?: string | null;
  /** The name of the particular cause, where there is one. */
  reason?: string | null;
  is_denial?: boolean;
  /** The console's server gave no answer, so it is unknown what became of the call. */
  is_unanswered?: boolean;
}

/** What an element can hold. Arrays are flattened, and `null`, `undefined` and `false` are left out. */
type Content = Node | string | number | null | undefined | false | Content[];

/** An element's attributes. A name that starts with `on` is a listener, and one with `--` a property of its style. */
type Attributes = Record<string, string | number | boolean | null | undefined | EventListener>;

/** The element that a selector such as `p.note` makes. */
type ElementOf<Selector extends string> = Selector extends `${infer Tag}.${string}`
  ? ElementOf<Tag>
  : Selector extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Selector]
    : HTMLElement;

type Tone = "neutral" | "outline" | "accent" | "good" | "warn" | "bad";

/** An integer. The server quotes those beyond 2^53, so that they stay exact. */
type Exact = number | string;

interface Rights {
  publish: boolean;
  subscribe: boolean;
}

/** The sequence numbers from `start` up to, and not including, `end`. */
interface Seqs {
  start: number;
  end: number;
}

/** What an aggregate topic computes. */
interface AggregateInfo {
  fields: { name: string; low: Exact; high: Exact }[];
  window_s: number;
  min_publishers: number;
}

/** What a form needs to know of a topic. */
interface TopicShape {
  name: string;
  /** Each is `urgent`, `dept=a,b,c` or `level=0..7`. */
  attributes: string[];
  aggregate: AggregateInfo | null;
}

/** Where a topic's log stands, by the broker's word. The numbers are `null` while that is unknown. */
interface TopicLog {
  first_seq: number | null;
  next_seq: number | null;
  /** The ranges that restores have skipped. */
  lost: Seqs[];
}
