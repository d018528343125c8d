-- The log holds first_seq <= seq < end_seq. A deleted topic keeps its row, so numbers are never reused.
CREATE TABLE topics (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, epoch INTEGER NOT NULL DEFAULT 0,
    first_seq INTEGER NOT NULL DEFAULT 1, end_seq INTEGER NOT NULL DEFAULT 1, bytes INTEGER NOT NULL DEFAULT 0);

-- Each epoch change, at its place in the log. An epoch that publishers may have sealed in offline keeps
-- its keys until retention has passed `keep_seq`.
CREATE TABLE epochs (
    topic INTEGER NOT NULL, epoch INTEGER NOT NULL, first_seq INTEGER NOT NULL,
    deliveries INTEGER NOT NULL DEFAULT 0, keep_seq INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, epoch)) WITHOUT ROWID;

-- What the authority issued.
CREATE TABLE keys (
    topic INTEGER NOT NULL, epoch INTEGER NOT NULL, holder BLOB NOT NULL,
    checksum INTEGER NOT NULL, signed BLOB NOT NULL, broker_part BLOB NOT NULL,
    UNIQUE (topic, epoch, holder));

-- One publisher process: the number of its next message, and its newest key record.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, topic INTEGER NOT NULL, publisher BLOB NOT NULL, token BLOB NOT NULL,
    next INTEGER NOT NULL, key INTEGER, tag BLOB NOT NULL, touched_ms INTEGER NOT NULL,
    UNIQUE (topic, publisher, token));

CREATE TABLE key_records (
    id INTEGER PRIMARY KEY AUTOINCREMENT, topic INTEGER NOT NULL,
    checksum INTEGER NOT NULL, record BLOB NOT NULL, capsule BLOB NOT NULL);

-- The re-encryption keys along which each capsule has gone. A repeat gives the same bytes, and is not counted.
CREATE TABLE deliveries (key INTEGER NOT NULL, route BLOB NOT NULL, PRIMARY KEY (key, route)) WITHOUT ROWID;
CREATE TRIGGER forget_deliveries AFTER DELETE ON key_records BEGIN DELETE FROM deliveries WHERE key = old.id; END;

-- `bytes` includes the key record and the chunks that came with the batch. `late_in` is the epoch
-- in which it was stored if that is not its own, and otherwise 0.
CREATE TABLE batches (
    topic INTEGER NOT NULL, seq INTEGER NOT NULL, count INTEGER NOT NULL, epoch INTEGER NOT NULL,
    key INTEGER NOT NULL, run INTEGER NOT NULL, first INTEGER NOT NULL, upload INTEGER,
    stored_ms INTEGER NOT NULL, bytes INTEGER NOT NULL, late_in INTEGER NOT NULL, publisher BLOB NOT NULL,
    checksum INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (topic, seq));
CREATE INDEX batches_of_run ON batches (run, first);

-- `touched_ms` becomes NULL when a batch takes the upload over.
CREATE TABLE uploads (
    id INTEGER PRIMARY KEY AUTOINCREMENT, topic INTEGER NOT NULL, publisher BLOB NOT NULL, token BLOB NOT NULL,
    chunks INTEGER NOT NULL, bytes INTEGER NOT NULL, touched_ms INTEGER,
    UNIQUE (topic, publisher, token));
CREATE INDEX open_uploads ON uploads (touched_ms) WHERE touched_ms IS NOT NULL;

CREATE TABLE chunks (
    upload INTEGER NOT NULL, number INTEGER NOT NULL, checksum INTEGER NOT NULL, body BLOB NOT NULL,
    UNIQUE (upload, number));
