//! A home's SQLite database: durable settings, a format version, and errors that name the file.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, backup::Backup};
use veilbus_envelope::{Context, Error, Result, error};

use crate::{
    damage::damaged,
    schema::Schema,
    wal::{self, InUse},
};

const BUSY_TIME_MAX: Duration = Duration::from_secs(30);
/// A backup reads for longer than writers should wait.
const CHECKPOINT_WAIT_MAX: Duration = Duration::from_secs(1);

/// What work inside a transaction can fail with.
#[derive(Debug)]
pub enum Fault {
    Sql(rusqlite::Error),
    Bus(Error),
}

pub type Sql<T> = Result<T, Fault>;

impl From<rusqlite::Error> for Fault {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Sql(cause)
    }
}

impl From<Error> for Fault {
    fn from(cause: Error) -> Self {
        Self::Bus(cause)
    }
}

/// One connection. All work goes through [`Self::read`], [`Self::write`] or [`Self::erase`], each of which is one
/// transaction. [`Self::hold`] lets several share one.
#[derive(Debug)]
pub struct Database {
    connection: Connection,
    path: PathBuf,
    /// Whether the write-ahead log may hold erased secrets, because a reader has kept it from being emptied.
    owes_checkpoint: bool,
    /// The mark is declared after `connection`, which it must outlive. A database in memory has no file to mark.
    _in_use: Option<InUse>,
}

impl Database {
    /// Opens an existing file, and migrates it. A missing one must not pass for a home with no history.
    pub fn open(path: &Path, schema: &Schema) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE, Some(schema))
    }

    /// Opens an existing file of any role and version, of which the caller uses only the statements.
    pub fn open_unmigrated(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE, None)
    }

    /// Opens a file that another process may own. Nothing is migrated, checkpointed or otherwise written to it.
    pub fn open_read_only(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY, None)
    }

    /// Makes an empty database that lives in memory.
    pub fn in_memory(schema: Option<&Schema>) -> Result<Self> {
        let path = Path::new("the database in memory");
        let connection = Connection::open_in_memory().map_err(|cause| explain(path, cause.into()))?;
        let mut database = Self { connection, path: path.to_owned(), owes_checkpoint: false, _in_use: None };
        database.prepare(schema).map_err(|fault| explain(path, fault))?;
        Ok(database)
    }

    fn connect(path: &Path, access: OpenFlags, schema: Option<&Schema>) -> Result<Self> {
        let in_use = InUse::mark(path).map_err(|cause| unusable(path, cause))?;
        let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // An absolute path, because SQLite gives names such as `file:…` a meaning of their own.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let connection =
            Connection::open_with_flags(absolute, flags).map_err(|cause| explain(path, cause.into()))?;
        let mut database =
            Self { connection, path: path.to_owned(), owes_checkpoint: false, _in_use: Some(in_use) };
        database.prepare(schema).map_err(|fault| explain(path, fault))?;
        Ok(database)
    }

    /// Refuses a file that `schema` could not open, and migrates nothing.
    pub fn check_version(&mut self, schema: &Schema) -> Result<()> {
        let found = self.read(|db| Ok(version(db)?))?;
        check_version(&self.path, found, schema)
    }

    fn prepare(&mut self, schema: Option<&Schema>) -> Sql<()> {
        let db = &mut self.connection;
        db.busy_timeout(BUSY_TIME_MAX)?;
        db.set_prepared_statement_cache_capacity(128);
        db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")?;
        let found = version(db)?;
        let is_in_home =
            || self.path.ends_with(crate::DATABASE) && self.path.with_file_name(crate::IDENTITY).exists();
        if found == 0 && is_in_home() {
            return Err(damaged(&self.path, error!(Tampered: Damaged, "it has been emptied")).into());
        }
        let Some(schema) = schema.filter(|schema| found != schema.version()) else { return Ok(()) };
        check_version(&self.path, found, schema)?;
        if found == 0 {
            db.execute_batch("PRAGMA journal_mode = WAL")?;
        }
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have migrated the file since.
        let found = version(&transaction)?;
        check_version(&self.path, found, schema)?;
        transaction.execute_batch(&schema.script_from(found))?;
        Ok(transaction.commit()?)
    }

    /// Checks the structure of those `tables` that the database has, and that their indices agree with them.
    /// A flipped bit there would hide a row with no error.
    pub fn check_tables(&mut self, tables: &[&str]) -> Result<()> {
        let fault = self.read(|db| {
            for table in tables {
                if db.table_exists(None, *table)? {
                    let check = format!("PRAGMA integrity_check({table})");
                    match db.query_row(&check, [], |row| row.get::<_, String>(0))? {
                        verdict if verdict == "ok" => {}
                        fault => return Ok(Some(fault.replace('\n', " "))),
                    }
                }
            }
            Ok(None)
        })?;
        match fault {
            Some(fault) => Err(damaged(&self.path, error!(Tampered: Damaged, "it is damaged: {fault}"))),
            None => Ok(()),
        }
    }

    /// Runs `work` on one snapshot.
    pub fn read<T>(&mut self, work: impl FnOnce(&Connection) -> Sql<T>) -> Result<T> {
        if self.is_holding() {
            return work(&self.connection).map_err(|fault| self.explain(fault));
        }
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// Runs `work` as the only writer, and returns once it is on disk. An error undoes all of it.
    pub fn write<T>(&mut self, work: impl FnOnce(&Connection) -> Sql<T>) -> Result<T> {
        if self.is_holding() {
            return self.hold(|db| {
                let value = work(db)?;
                db.execute_batch("COMMIT")?;
                Ok(value)
            });
        }
        if self.owes_checkpoint {
            self.empty_log(Duration::ZERO)?;
        }
        self.transact(TransactionBehavior::Immediate, work)
    }

    /// Runs `work` as the only writer, and leaves the transaction open: [`Self::read`] sees its changes, and the next
    /// [`Self::write`] commits them. An error in either `work` undoes all that is held.
    pub fn hold<T>(&mut self, work: impl FnOnce(&Connection) -> Sql<T>) -> Result<T> {
        let attempt = || {
            if !self.is_holding() {
                self.connection.execute_batch("BEGIN IMMEDIATE")?;
            }
            work(&self.connection)
        };
        attempt().map_err(|fault| {
            // SQLite has rolled back by itself after some faults, and then refuses this.
            drop(self.connection.execute_batch("ROLLBACK"));
            self.explain(fault)
        })
    }

    /// Whether [`Self::hold`] has left a transaction open, and no fault has ended it.
    pub fn is_holding(&self) -> bool {
        !self.connection.is_autocommit()
    }

    /// Like [`Self::write`], and what it deletes is overwritten in the file and in the write-ahead log.
    pub fn erase<T>(&mut self, work: impl FnOnce(&Connection) -> Sql<T>) -> Result<T> {
        let done = self.begin_erasing(work);
        self.finish_erasing().and(done)
    }

    /// Does the commit of [`Self::erase`] alone, for a caller with something to do before the slower [`Self::finish_erasing`].
    pub fn begin_erasing<T>(&mut self, work: impl FnOnce(&Connection) -> Sql<T>) -> Result<T> {
        self.pragma("secure_delete = ON")?;
        self.write(work)
    }

    pub fn finish_erasing(&mut self) -> Result<()> {
        self.pragma("secure_delete = OFF")?;
        self.checkpoint()
    }

    /// Moves what the write-ahead log holds into the database's file, and gives the log's room back.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.empty_log(CHECKPOINT_WAIT_MAX)
    }

    /// Empties the log. If a reader stands in the way for longer than `wait_max`, the next write tries again.
    fn empty_log(&mut self, wait_max: Duration) -> Result<()> {
        let db = &self.connection;
        let checkpoint = || db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        let was_busy = db.busy_timeout(wait_max).and_then(|()| checkpoint());
        let was_busy = db.busy_timeout(BUSY_TIME_MAX).and(was_busy);
        self.owes_checkpoint = was_busy.map_err(|cause| explain(&self.path, cause.into()))?;
        Ok(())
    }

    /// Writes a compact copy of one snapshot into an empty file. Others may go on writing meanwhile.
    pub fn copy_into(&mut self, file: &Path) -> Result<()> {
        let file = std::path::absolute(file).context("cannot copy the database")?;
        let name = file.as_os_str().as_encoded_bytes();
        let copied = self.connection.execute("VACUUM INTO CAST(?1 AS TEXT)", [name]);
        copied.map(drop).map_err(|cause| {
            // SQLite leaves its journal behind on a full disk.
            drop(std::fs::remove_file(wal::beside(&file, "-journal")));
            let folder = file.parent().unwrap_or(&file).display();
            explain(&self.path, cause.into()).during(format_args!("cannot write a copy in {folder}"))
        })
    }

    /// Takes the contents of another database in place of its own, in one transaction.
    pub fn replace_with(&mut self, other: &Self) -> Result<()> {
        let copied = Backup::new(&other.connection, &mut self.connection)
            .and_then(|backup| backup.run_to_completion(i32::MAX, Duration::from_millis(10), None));
        copied.map_err(|cause| explain(&self.path, cause.into()))?;
        self.empty_log(CHECKPOINT_WAIT_MAX)
    }

    /// The error for a fault that work on this database met.
    pub fn explain(&self, fault: Fault) -> Error {
        explain(&self.path, fault)
    }

    pub fn pragma(&mut self, setting: &str) -> Result<()> {
        self.connection
            .execute_batch(&format!("PRAGMA {setting}"))
            .map_err(|cause| explain(&self.path, cause.into()))
    }

    fn transact<T>(
        &mut self,
        behaviour: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Sql<T>,
    ) -> Result<T> {
        let attempt = || {
            let transaction = self.connection.transaction_with_behavior(behaviour)?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok(value)
        };
        attempt().map_err(|fault| explain(&self.path, fault))
    }
}

fn version(db: &Connection) -> rusqlite::Result<usize> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn check_version(path: &Path, found: usize, schema: &Schema) -> Result<()> {
    let current = schema.version();
    if found > current {
        let cause =
            error!(Failed, "it has format version {found}, and this Veilbus reads up to version {current}");
        return Err(damaged(path, cause.with_hint("upgrade Veilbus")));
    }
    if (1..schema.oldest_version).contains(&found) {
        let cause = error!(Failed, "it has format version {found}, which no release of Veilbus has written");
        return Err(damaged(path, cause));
    }
    Ok(())
}

fn explain(path: &Path, fault: Fault) -> Error {
    let cause = match fault {
        Fault::Bus(cause) => return cause,
        Fault::Sql(cause) => cause,
    };
    match cause.sqlite_error_code() {
        // With no code, SQLite was content and a value had the wrong type or range.
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
            damaged(path, error!(Tampered: Damaged, "{cause}"))
        }
        Some(_) => unusable(path, cause),
    }
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    error!(Failed, "cannot use {}: {cause}", path.display())
        .with_hint("check that the file is there, its permissions, and the free space on its disk")
}
