//! The real binary, over real sockets.

mod access;
mod compact;
mod crashes;
mod enrolment;
mod harness;
mod messages;
mod releases;
mod retention;
mod tampering;
mod tools;
