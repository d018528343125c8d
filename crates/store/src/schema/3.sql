-- Logs that copy another broker's. A message's number here is its number there plus `shift`, which is NULL
-- until the copy has begun. Such a log's `epochs` start at 2^62 until a batch of theirs has arrived.
ALTER TABLE topics ADD COLUMN shift INTEGER;

-- What a copy did not get. `cause` is NULL unless the records were missing or failed their checks.
CREATE TABLE gaps (
    topic INTEGER NOT NULL, seq INTEGER NOT NULL, end_seq INTEGER NOT NULL, expired INTEGER NOT NULL, cause TEXT,
    PRIMARY KEY (topic, end_seq)) WITHOUT ROWID;

-- A copy finds its key records here too, by their tag followed by their epoch.
ALTER TABLE attribute_keys RENAME TO key_tags;

-- What each relay says that it and those below it have delivered.
CREATE TABLE relay_deliveries (
    topic INTEGER NOT NULL, epoch INTEGER NOT NULL, relay BLOB NOT NULL, deliveries INTEGER NOT NULL,
    PRIMARY KEY (topic, epoch, relay)) WITHOUT ROWID;

-- Letters to the authority. `approved` is NULL until it has answered.
CREATE TABLE mail (
    sender BLOB NOT NULL, slot BLOB NOT NULL, id BLOB NOT NULL, posted_ms INTEGER NOT NULL,
    approved INTEGER, reason TEXT NOT NULL, body BLOB NOT NULL,
    UNIQUE (sender, slot));
CREATE INDEX mail_by_id ON mail (id);
CREATE INDEX unanswered_mail ON mail (sender) WHERE approved IS NULL;
