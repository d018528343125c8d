-- Sealing needs the home's key, so `format_1.rs` moves the rows of these three, and drops them.
ALTER TABLE retained RENAME TO plain_retained;
ALTER TABLE sessions RENAME TO plain_sessions;
ALTER TABLE backlog RENAME TO plain_backlog;
-- This table is there for as long as free pages may hold plaintext.
CREATE TABLE plain_pages (unused);

CREATE TABLE clock (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE retained (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE sessions (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE trail (
    topic TEXT NOT NULL, first_seq INTEGER NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (topic, first_seq));
CREATE TABLE outbox (number INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE backlog (
    session INTEGER NOT NULL, number INTEGER NOT NULL, topic TEXT NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (session, number));
