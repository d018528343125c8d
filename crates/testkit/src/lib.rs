//! The harness of Veilbus's tests.
//!
//! A test makes a [`Zone`], which is a temporary folder with real `veilbus` processes on loopback, runs commands
//! in it, and checks how each has [`Ended`]. Every helper panics on failure, and dropping a zone kills its servers.
//! Only the tests of the `veilbus` package can make a zone, since Cargo builds the command for those alone.
//!
//! [`sim`] plays a whole zone in one thread, with no process, socket or file.

pub mod aggregate;
pub mod confined;
mod data;
pub mod forgery;
mod links;
pub mod nats;
mod network;
mod process;
pub mod sim;
pub mod stored;
mod zone;

pub use data::{contains, files_under, noise, numbered};
pub use network::{free_address, http_get};
pub use process::{Ended, Running, eventually};
pub use veilbus_sandbox::SlowLink;
pub use zone::Zone;
