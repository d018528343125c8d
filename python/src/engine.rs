//! Rust's threads in one process, and the objects that belong to them.

use std::{io, mem, ops::Deref, sync::Mutex};

use pyo3::prelude::*;
use tokio::runtime::Runtime;
use veilbus_home::lock;

use crate::{errors::invalid, exit::Ending, fork};

/// The engine of this process or of its parent. The mutex is locked only under the GIL, and so never during a fork, or else when the interpreter has ended.
static NEWEST: Mutex<Option<&Engine>> = Mutex::new(None);

/// The threads of one process. A fork inherits none of them, and must not go on with its parent's data keys.
pub struct Engine {
    pub runtime: Runtime,
    pub ending: Ending,
    /// The [`fork::depth`] of the process that has the threads.
    depth: u32,
}

/// A value that is never dropped in a fork, where that would wake tasks, and take locks, of threads that are gone.
pub struct Owned<T> {
    pub engine: &'static Engine,
    value: Option<T>,
}

impl Engine {
    /// This process's engine, which is started if there is none.
    pub fn current(_: Python) -> io::Result<&'static Self> {
        if let Some(engine) = Self::started() {
            return Ok(engine);
        }
        let engine = Self { runtime: Runtime::new()?, ending: Ending::default(), depth: fork::depth() };
        Ok(lock(&NEWEST).insert(Box::leak(Box::new(engine))))
    }

    /// This process's engine, if it has one.
    pub fn started() -> Option<&'static Self> {
        lock(&NEWEST).filter(|engine| !engine.is_inherited())
    }

    pub fn is_inherited(&self) -> bool {
        self.depth != fork::depth()
    }

    pub fn check(&self) -> PyResult<()> {
        if self.is_inherited() {
            return Err(invalid("this was opened before a fork; open a new client in this process"));
        }
        Ok(())
    }

    pub fn own<T>(&'static self, value: T) -> Owned<T> {
        Owned { engine: self, value: Some(value) }
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only dropping takes the value")
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            mem::forget(self.value.take());
        }
    }
}
