//! What is known of a client before it logs in.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use rustls::pki_types::CertificateDer;

/// The other end of one connection.
pub struct Peer {
    pub address: SocketAddr,
    /// The certificates that the client showed, its own first. It has proved that it holds that one's key.
    pub(crate) chain: Arc<[CertificateDer<'static>]>,
    pub(crate) admission: Admission,
}

/// Tells a connection's stream that its client has logged in.
#[derive(Clone, Default)]
pub(crate) struct Admission(Arc<AtomicBool>);

impl Peer {
    /// A client that has shown no certificate.
    pub fn new(address: SocketAddr) -> Self {
        Self { address, chain: Arc::default(), admission: Admission::default() }
    }
}

impl Admission {
    pub fn grant(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_granted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
