//! The tables of a member's home and of the authority's, one step for each format version.

use veilbus_envelope::identity::Role;

/// The authority has a member's tables too, since it can read its own topics.
macro_rules! member_tables {
    () => {
        "CREATE TABLE strikes (
            topic TEXT NOT NULL, epoch INTEGER NOT NULL, serial INTEGER NOT NULL, publisher BLOB NOT NULL,
            PRIMARY KEY (topic, epoch, serial, publisher)) WITHOUT ROWID;
        CREATE TABLE cursors (
            topic TEXT NOT NULL, name TEXT NOT NULL, next_seq INTEGER NOT NULL, epoch INTEGER NOT NULL,
            lost_before INTEGER NOT NULL, read_seq INTEGER NOT NULL, read_key BLOB NOT NULL,
            PRIMARY KEY (topic, name)) WITHOUT ROWID;
        CREATE TABLE marks (
            topic TEXT NOT NULL, name TEXT NOT NULL, run BLOB NOT NULL, next INTEGER NOT NULL,
            seq INTEGER NOT NULL,
            PRIMARY KEY (topic, name, run)) WITHOUT ROWID;
        CREATE TABLE keyring (
            topic TEXT NOT NULL, reading INTEGER NOT NULL, epoch INTEGER NOT NULL, signed BLOB NOT NULL,
            PRIMARY KEY (topic, reading, epoch));"
    };
}

/// A cursor from before this step has none until it next moves.
const CURSOR_CHECKSUMS: &str = "ALTER TABLE cursors ADD COLUMN checksum BLOB;";

/// A mark from before this step has no time, and stays until its run goes on.
macro_rules! mark_times {
    () => {
        "ALTER TABLE marks ADD COLUMN publisher BLOB;
        ALTER TABLE marks ADD COLUMN time_us INTEGER;
        CREATE TABLE horizons (
            topic TEXT NOT NULL, name TEXT NOT NULL, publisher BLOB NOT NULL, time_us INTEGER NOT NULL,
            PRIMARY KEY (topic, name, publisher)) WITHOUT ROWID;"
    };
}

const MEMBER: &[&str] = &[member_tables!(), CURSOR_CHECKSUMS, mark_times!()];

const AUTHORITY: &[&str] = &[
    concat!(
        member_tables!(),
        "CREATE TABLE secrets (
            topic TEXT NOT NULL, epoch INTEGER NOT NULL, secret BLOB NOT NULL, checksum BLOB NOT NULL,
            PRIMARY KEY (topic, epoch));"
    ),
    "CREATE TABLE offers (
        topic TEXT NOT NULL, upstream BLOB NOT NULL, epoch INTEGER NOT NULL, secret BLOB NOT NULL,
        PRIMARY KEY (topic, upstream, epoch));
    CREATE TABLE link_targets (
        topic TEXT NOT NULL, digest BLOB NOT NULL, public_key BLOB NOT NULL, UNIQUE (topic, digest));",
    // From this version on, secrets are sealed under the identity. `Authority::open` seals those that are not.
    "",
    CURSOR_CHECKSUMS,
    concat!(
    mark_times!(),
    // It is not known what an earlier version has pushed, nor for which epochs its broker has messages.
    "CREATE TABLE chains (chain TEXT PRIMARY KEY, length INTEGER NOT NULL, pushed INTEGER NOT NULL) WITHOUT ROWID;
    CREATE INDEX unpushed_chains ON chains (chain) WHERE pushed < length;
    INSERT INTO chains SELECT chain, max(number) + 1, 0 FROM statements
        WHERE chain IN ('zone', 'roster') OR chain GLOB 'topic/*' GROUP BY chain;
    CREATE TABLE live_epochs (
        topic TEXT NOT NULL, epoch INTEGER NOT NULL, ended_s INTEGER, PRIMARY KEY (topic, epoch)) WITHOUT ROWID;
    INSERT INTO live_epochs SELECT topic, epoch, NULL FROM secrets;"
    ),
];

/// A broker's tables are its store's.
pub fn steps(role: Role) -> &'static [&'static str] {
    if role == Role::Authority { AUTHORITY } else { MEMBER }
}
