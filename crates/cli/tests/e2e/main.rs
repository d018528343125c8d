//! The real binary, over real sockets.

mod access;
mod attributes;
mod compact;
mod crashes;
mod enrolment;
mod forgery;
mod harness;
mod messages;
mod policies;
mod releases;
mod retention;
mod tampering;
mod tools;
