//! The real binary, over real sockets.

mod access;
mod attributes;
mod audit;
mod compact;
mod crashes;
mod enrolment;
mod forgery;
mod harness;
mod invitations;
mod key_server;
mod link_refusals;
mod links;
mod messages;
mod policies;
mod process;
mod relays;
mod releases;
mod retention;
mod tampering;
mod teams;
mod tools;
