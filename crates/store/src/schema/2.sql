-- Attribute topics. A batch of one has the signed attributes of its key record, and other batches NULL.
-- Its `bytes` leaves the key record out; the topic's includes that for as long as it is stored.
ALTER TABLE batches ADD COLUMN attributes INTEGER;

-- A run of such a topic has a key record for each set of attributes, and goes back and forth between them.
CREATE TABLE attribute_keys (key INTEGER PRIMARY KEY, run INTEGER NOT NULL, tag BLOB NOT NULL, UNIQUE (run, tag));
CREATE TRIGGER forget_attribute_key AFTER DELETE ON key_records BEGIN DELETE FROM attribute_keys WHERE key = old.id; END;
CREATE INDEX batches_of_attribute_key ON batches (key) WHERE attributes IS NOT NULL;
