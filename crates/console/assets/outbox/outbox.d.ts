// The types of the outbox.

/** What a send holds. */
type OutboxContent =
  | { kind: "text"; preview: string; bytes: number }
  | { kind: "file"; name: string; bytes: number }
  | { kind: "reading"; values: [string, string][] }
  | { kind: "damaged" };

/** One send, as the server lists it. */
type OutboxSend = OutboxContent & {
  id: string;
  topic: string;
  state: "arriving" | "broken" | "waiting" | "failed" | "unknown" | "stored" | "cancelled";
  seq: Exact | null;
  /** It has left, and the broker has not said what became of it. */
  is_in_doubt: boolean;
  wants_cancel: boolean;
  waited_s: number;
  bytes_moved: number | null;
  trouble: Failure | null;
};

/** How a send stands: one word, and a sentence. */
interface OutboxStatus {
  word: string;
  tone: Tone;
  detail: string;
}

/** What the messages of one hand-over share. */
interface OutboxLabels {
  topic: string;
  subject: string | null;
  attributes: [string, string][];
}

/** The answer to a hand-over. */
interface OutboxAccepted {
  /** The outbox had the send already. */
  is_repeat: boolean;
}

/** The answer to `outbox/draft`. */
interface OutboxSavedDraft {
  draft: { id: string; fields: [string, string][] };
  is_sent: boolean;
}

type OutboxControl = HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement;
