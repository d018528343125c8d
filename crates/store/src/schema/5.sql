-- The newest window of each aggregate topic. It is open while it has a `sum`, and its row stays so that the
-- next one starts after it. `received` counts all the readings that the topic has had.
CREATE TABLE windows (
    topic INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, start_s INTEGER NOT NULL, end_s INTEGER NOT NULL,
    count INTEGER NOT NULL, received INTEGER NOT NULL, checksum INTEGER NOT NULL, sum BLOB);

-- Who has sent readings to the open window. By name, so that a replaced card does not count twice.
CREATE TABLE window_publishers (topic INTEGER NOT NULL, name TEXT NOT NULL, PRIMARY KEY (topic, name)) WITHOUT ROWID;
