-- Readers that share a topic. Messages before `next` have been handed out. `terms` stands for what its
-- readers are shown, and `founder` is the member who set that.
CREATE TABLE groups (
    id INTEGER PRIMARY KEY, topic INTEGER NOT NULL, name TEXT NOT NULL, next INTEGER NOT NULL,
    terms BLOB NOT NULL, founder BLOB NOT NULL,
    UNIQUE (topic, name));

-- Messages that were handed out and are not acknowledged. Anyone may take them after `until_ms`.
CREATE TABLE turns (
    grp INTEGER NOT NULL, seq INTEGER NOT NULL, end_seq INTEGER NOT NULL, seat BLOB, until_ms INTEGER NOT NULL,
    PRIMARY KEY (grp, seq)) WITHOUT ROWID;
CREATE TRIGGER forget_turns AFTER DELETE ON groups BEGIN DELETE FROM turns WHERE grp = old.id; END;

-- `seq` and `hash` are those of the last journal entry that a working copy has applied. One broker compacts
-- the journal until `duty_until_ms`. `has_moved` marks a home whose broker has gone over to a cluster.
CREATE TABLE journal (
    seq INTEGER NOT NULL, hash BLOB NOT NULL, duty_until_ms INTEGER NOT NULL, has_moved INTEGER NOT NULL);
INSERT INTO journal VALUES (0, zeroblob(32), 0, 0);

-- Each broker process that writes to the journal, and the number of its last entry.
CREATE TABLE writers (token BLOB PRIMARY KEY, number INTEGER NOT NULL, touched_ms INTEGER NOT NULL) WITHOUT ROWID;

-- The first entries of changes that are too large for one.
CREATE TABLE parts (writer BLOB NOT NULL, number INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (writer, number));
CREATE TRIGGER forget_parts AFTER DELETE ON writers BEGIN DELETE FROM parts WHERE writer = old.token; END;

-- In a working copy a key is in JetStream: `blob` names it there, and `signed` describes that blob.
ALTER TABLE keys ADD COLUMN blob BLOB;

-- The blobs of deleted keys, until they have left JetStream too.
CREATE TABLE dropped_blobs (id BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER drop_blob AFTER DELETE ON keys WHEN old.blob NOT NULL
BEGIN INSERT OR IGNORE INTO dropped_blobs VALUES (old.blob); END;
