//! `veilbus._native`: the SDK's futures as jobs that Python can wait for, the schemes, and the command.

mod arguments;
mod authority;
mod blocking;
mod broker;
mod client;
mod engine;
mod errors;
mod exit;
mod feed;
mod fork;
mod inbox;
mod job;
mod keeper;
mod message;
mod publish;
mod receipt;
mod schemes;
mod signals;
mod sqlite;
mod subscribe;
mod turn;

use std::{ffi::OsString, io::Write, path::PathBuf};

use pyo3::prelude::*;
use veilbus_home::files;

/// Runs the `veilbus` command, which `program` starts again, and returns its exit status.
#[pyfunction]
#[pyo3(name = "main")]
fn command(py: Python, program: Vec<OsString>, arguments: Vec<OsString>) -> PyResult<u8> {
    let status = py.detach(|| veilbus::main(program, arguments));
    // Python's exit does not flush Rust's buffer. The command has reported a failed write already.
    drop(std::io::stdout().flush());
    Ok(status)
}

/// Whether a home keeps a file of its own at `path`.
#[pyfunction]
fn belongs_to_home(path: PathBuf) -> bool {
    files::belongs_to_home(&path)
}

/// The text of a file that a user saved, in any encoding that the command reads.
#[pyfunction]
fn decode_text(data: &[u8]) -> String {
    files::decode_text(data)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    fork::watch()?;
    exit::watch(module.py())?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(belongs_to_home, module)?)?;
    module.add_function(wrap_pyfunction!(decode_text, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(exit::finish_process, module)?)?;
    module.add_class::<authority::Authority>()?;
    module.add_class::<blocking::BasePublisher>()?;
    module.add_class::<blocking::BaseSubscription>()?;
    module.add_class::<broker::Broker>()?;
    module.add_class::<client::Client>()?;
    module.add_class::<feed::Feed>()?;
    module.add_class::<job::Job>()?;
    module.add_class::<message::BaseMessage>()?;
    module.add_class::<message::Download>()?;
    module.add_class::<message::Message>()?;
    module.add_class::<publish::Contributor>()?;
    module.add_class::<publish::Pipe>()?;
    module.add_class::<publish::Publisher>()?;
    module.add_class::<receipt::Receipt>()?;
    module.add_class::<subscribe::Subscription>()?;
    // These two are `Message` and `Receipt` in `veilbus.aio`.
    module.add("AsyncMessage", module.py().get_type::<message::AsyncMessage>())?;
    module.add("AsyncReceipt", module.py().get_type::<receipt::AsyncReceipt>())?;
    schemes::register(module.py())
}
