// The types of the pages that read a topic. Those that the server sends are described in `src/log`.

/** Which part of a log is shown. */
type LogPlace = { kind: "newest" } | { kind: "before" | "after" | "at"; seq: number };

/** An empty filter lets everything pass. */
interface LogFilters {
  text: string;
  subject: string;
}

/** What an address asks for. */
interface LogQuery {
  place: LogPlace;
  filters: LogFilters;
}

/** A search's first match in a message, with the text around it. */
interface LogHit {
  part: "payload" | "name" | "subject" | "header" | "attribute" | "sender";
  before: string;
  text: string;
  after: string;
}

interface LogMessage {
  kind: "message";
  seq: number;
  time: string;
  publisher: string;
  zone: string;
  subject: string | null;
  name: string | null;
  headers: [string, string][];
  attributes: [string, string][];
  size: number;
  is_late: boolean;
  text: string | null;
  is_cut: boolean;
  hit: LogHit | null;
}

interface LogHistogram {
  edges: Exact[];
  counts: Exact[];
}

/** The keys under which a window has a figure for each field. */
type LogMeasure = "sum" | "mean" | "variance" | "product";

/** A window that is withheld has no figures. */
interface LogWindow extends Partial<Record<LogMeasure, Record<string, Exact>>> {
  kind: "window";
  seq: number;
  start: string;
  end: string;
  withheld?: true;
  min_publishers?: number;
  count?: Exact;
  publishers?: Exact;
  histogram?: Record<string, LogHistogram>;
}

/** Why some numbers have no message on the page. */
type LogRemark =
  | { kind: "rejected"; seqs: Seqs; failure: Failure }
  | { kind: "expired" | "not_granted" | "lost" | "repeated"; seqs: Seqs };

type LogEntry = LogMessage | LogWindow | LogRemark;

interface LogUpload {
  kind: "incomplete";
  publisher: string;
  bytes: number;
}

type LogOutcome =
  "readable" | "rejected" | "older_than_grant" | "outside_grant" | "expired" | "lost" | "absent";

interface LogHead {
  kind: "begun";
  first_epoch: number;
  is_aggregate: boolean;
  length: number;
  end_seq: number;
  trouble: string | null;
}

interface LogProgress {
  kind: "progress";
  looked: number;
  total: number;
}

/** A line of the answer to `log/page` or `log/feed`. */
type LogLine =
  | LogEntry
  | LogUpload
  | LogHead
  | LogProgress
  | { kind: "target"; outcome: LogOutcome }
  | { kind: "covered"; seqs: Seqs }
  | { kind: "attached"; end_seq: number; trouble: string | null }
  | { kind: "silent"; ms: number }
  | { kind: "ended"; failure: Failure; is_transient: boolean }
  | { kind: "done" | "remade" | "detached" | "awaited" | "heard" };

/** The part of the reader that differs between topics of messages and aggregate topics. */
interface LogDisplay {
  title: string;
  /** What the topic holds, in the singular. */
  noun: string;
  element: Content;
  /** `entries` are oldest first. `marked` is the number that a jump has asked for. */
  draw(entries: LogEntry[], marked: number | null): void;
}
