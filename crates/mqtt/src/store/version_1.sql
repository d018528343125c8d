CREATE TABLE gateway (cursor TEXT NOT NULL);
INSERT INTO gateway VALUES ('mqtt-' || hex(randomblob(8)));
CREATE TABLE places (
    topic TEXT PRIMARY KEY, first_epoch INTEGER NOT NULL, next_seq INTEGER NOT NULL,
    history_end INTEGER NOT NULL, is_open INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE retained (name TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE sessions (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE backlog (
    session INTEGER NOT NULL, number INTEGER NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (session, number));
