// What the server says of the zone.

interface Owner {
  name: string;
  zone: string;
  is_authority: boolean;
}

/** What shows on every page. */
interface ZoneStatus {
  owner: Owner;
  is_connected: boolean;
  troubles: Trouble[];
  unconfirmed: UnconfirmedChanges | null;
  jobs: AdminJob[];
  losses: AccessLoss[];
  /** The names and locks of the first topics. */
  topics: [string, string][];
  topic_count: number;
  requests_waiting: number | null;
}

interface Trouble extends Failure {
  title: string;
  since: string | null;
  actor: string;
  is_grave: boolean;
  remedy: { kind: "sync" } | { kind: "show_links" } | { kind: "show_topic"; topic: string } | null;
}

interface UnconfirmedChanges {
  entries: AuditEntry[];
  total: number;
  has_revocation: boolean;
  is_push_due: boolean;
  failure: Failure | null;
}

interface AdminJob {
  id: string;
  title: string;
  state: "running" | "in_force" | "saved" | "failed";
  lines: string[];
  failure: Failure | null;
  token: string | null;
}

interface AccessLoss {
  topic: string;
  index: number;
  is_signed: boolean;
  time: string | null;
  ended: Rights;
  narrowed_to: ReadSpan[] | null;
}

/** A page of the console. The frame calls `update` after each look at the zone, and when the address changes. */
interface Page {
  title: string;
  element: HTMLElement;
  update: () => Promise<unknown>;
  close?: () => void;
}

/** One page of a list. */
interface ListPage<Row> {
  rows: Row[];
  total: number;
  page: number;
  pages: number;
}

/** A change that is not known to be in force. */
type Mark = "changed" | "removed" | null;

interface ReadSpan {
  from_epoch: number;
  from: string | null;
  publishers: string[] | null;
  policy: string | null;
  fields: string[] | null;
}

interface AccessSource {
  right: Rights;
  team: string | null;
  while_in: string | null;
  since: string | null;
}

interface Access {
  topic: string;
  holder: string;
  kind: "authority" | "zone" | "team" | "member";
  rights: Rights;
  reads: ReadSpan[];
  sources: AccessSource[];
  unconfirmed: { granted: Rights; revoked: Rights };
}

/** A member or a `@team`, in a list. */
interface Holder {
  name: string;
  mark: Mark;
  teams: string[];
  size: number;
  access: Access[];
  topics: number;
}

interface HolderDetails {
  mark: Mark;
  teams: string[];
  fingerprint: string | null;
}

interface InvitationInfo {
  id: string;
  state: string;
  uses: number;
  used: number;
  expires: string;
  grants: string[];
  mark: Mark;
}

interface TopicEntry {
  name: string;
  mark: Mark;
  facts: TopicFacts | null;
}

interface TopicFacts extends TopicLog {
  lock: string;
  zone: string;
  hops: number;
  per_publisher_keys: boolean;
  attributes: string[];
  aggregate: AggregateInfo | null;
  compress: string;
  first_epoch: number;
  epoch: number;
  retain_s: number | null;
  retain_bytes: Exact | null;
  expiry_s: number | null;
  publishers: number;
  subscribers: number;
  links: LinkInfo[];
  messages: number | null;
  bytes: number | null;
  upload_bytes: number | null;
  key_bytes: number | null;
  rotation_due: boolean;
  rights: Rights;
  reads: ReadSpan[];
}

interface LinkInfo {
  topic: string;
  direction: "upstream" | "downstream";
  zone: string;
  fingerprint: string;
  path: string[];
  state: string;
  detail: string | null;
  actor: string | null;
}

interface LinksPage extends ListPage<LinkInfo> {
  all: LinkInfo[];
  fingerprint: string;
  members: number;
  brokers: string[];
}

interface GrantRequest extends Rights {
  id: string;
  time: string;
  member: string;
  topic: string;
  policy: string | null;
  note: string;
  state: "pending" | "approved" | "denied" | "ended";
  reason: string | null;
  revoked_before: Rights | null;
  granted: string | null;
}

interface AuditEntry {
  time: string;
  hash: string;
  action: string;
  member: string | null;
  topic: string | null;
  detail: string;
  is_unconfirmed?: boolean;
}

interface AuditPage extends ListPage<AuditEntry> {
  actions: string[];
  unknown: string | null;
}

/** A card that the server has read. `present` is the fingerprint of the card that has its name in the zone. */
interface InspectedCard {
  name: string;
  fingerprint: string;
  text: string;
  present: string | null;
}
