-- The keys of the links that a replica's capsules have crossed. Each stays for as long as a key record names it.
CREATE TABLE passages (topic INTEGER NOT NULL, digest BLOB NOT NULL, body BLOB NOT NULL, UNIQUE (topic, digest));
ALTER TABLE key_records ADD COLUMN passage BLOB;
CREATE INDEX key_records_of_passage ON key_records (topic, passage) WHERE passage NOT NULL;
CREATE TRIGGER forget_passage AFTER DELETE ON key_records
WHEN old.passage NOT NULL AND NOT EXISTS (SELECT 1 FROM key_records WHERE topic = old.topic AND passage = old.passage)
BEGIN DELETE FROM passages WHERE topic = old.topic AND digest = old.passage; END;

-- Each publisher's signature on the newest epoch that it has known.
CREATE TABLE receipts (
    topic INTEGER NOT NULL, publisher BLOB NOT NULL, epoch INTEGER NOT NULL, signature BLOB NOT NULL,
    UNIQUE (topic, publisher));

-- When each relay's lease was last renewed, or null if it has ended, and how many of the zone's revocations
-- the relay had then. Under the zone's id: the last renewal that the table may lack. A relay keeps its own.
CREATE TABLE leases (relay BLOB PRIMARY KEY, revocations INTEGER NOT NULL, renewed_ms INTEGER) WITHOUT ROWID;

-- A run with an id: the one stream that may append to it, and its publisher's checkpoint of the first `count` messages.
CREATE TABLE named_runs (run INTEGER PRIMARY KEY, stream BLOB, count INTEGER NOT NULL, checkpoint BLOB NOT NULL);
CREATE TRIGGER forget_named_run AFTER DELETE ON runs BEGIN DELETE FROM named_runs WHERE run = old.id; END;

-- Steady time, which stamps every change from this format on. It starts at 2^50, above every date of the earlier ones.
CREATE TABLE clock (steady_ms INTEGER NOT NULL);
INSERT INTO clock VALUES (1 << 50);

-- From `start_ms` until the next span, the date is steady time plus `offset_ms`, or later if it is not confirmed.
CREATE TABLE clock_spans (start_ms INTEGER PRIMARY KEY, offset_ms INTEGER NOT NULL, is_confirmed INTEGER NOT NULL);
INSERT INTO clock_spans VALUES (1 << 50, -(1 << 50), 0);

-- How old a replicated batch was when it came.
ALTER TABLE batches ADD COLUMN arrival_age_ms INTEGER NOT NULL DEFAULT 0;

-- When the newest window was opened, and how much of it was left then. One of an earlier format has no row.
CREATE TABLE window_times (topic INTEGER PRIMARY KEY, opened_ms INTEGER NOT NULL, left_ms INTEGER NOT NULL);

-- The id that the store drew when it was restored. The row stays until the authority has signed its generations.
-- The numbers that a generation skips are a row of `gaps` whose `expired` is 2.
CREATE TABLE restore (id BLOB NOT NULL);

-- In a broker's home a body may lie in a segment file, and `body` is then empty. The checksum is the same either way.
ALTER TABLE batches ADD COLUMN segment INTEGER;
ALTER TABLE batches ADD COLUMN position INTEGER;
ALTER TABLE batches ADD COLUMN length INTEGER;
CREATE INDEX batches_of_segment ON batches (segment, position) WHERE segment NOT NULL;
ALTER TABLE chunks ADD COLUMN segment INTEGER;
ALTER TABLE chunks ADD COLUMN position INTEGER;
ALTER TABLE chunks ADD COLUMN length INTEGER;
CREATE INDEX chunks_of_segment ON chunks (segment, position) WHERE segment NOT NULL;

-- The segments that have lost rows, until they have given that room back.
CREATE TABLE stale_segments (segment INTEGER PRIMARY KEY);
CREATE TRIGGER forget_batch_body AFTER DELETE ON batches WHEN old.segment NOT NULL
BEGIN INSERT OR IGNORE INTO stale_segments VALUES (old.segment); END;
CREATE TRIGGER forget_chunk_body AFTER DELETE ON chunks WHEN old.segment NOT NULL
BEGIN INSERT OR IGNORE INTO stale_segments VALUES (old.segment); END;

-- The batches from `packed_seq` on have about `unpacked_bytes` in their rows that belong in a segment.
ALTER TABLE topics ADD COLUMN packed_seq INTEGER NOT NULL DEFAULT 0;
ALTER TABLE topics ADD COLUMN unpacked_bytes INTEGER NOT NULL DEFAULT 0;

CREATE INDEX key_records_of_topic ON key_records (topic);
CREATE INDEX keyless_runs ON runs (touched_ms) WHERE key IS NULL;

-- `store` is the id in the write-ahead segment, and `applied` the number of its last entry that this database has.
-- A database without an id has no files beside it. `is_migrated` is set once its bodies and keys have moved out.
CREATE TABLE files (store BLOB, applied INTEGER NOT NULL, is_migrated INTEGER NOT NULL);
INSERT INTO files VALUES (NULL, 0, 0);
