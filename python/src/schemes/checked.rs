//! `veilbus.checked`.

use pyo3::{prelude::*, types::PyBytes};
use veilbus_pre::checked as lib;

use super::{detached, rng, secret, seed_or_random, work};
use crate::errors::tampered;

/// Checked delivery: carries a random 32-byte key through proxies that may tamper with it.
///
/// The reader must get a capsule's `digest`, its context, and every public key and `LinkHalf` on the way, from
/// someone other than the proxies or under that party's signature.
#[pymodule(submodule)]
pub mod checked {
    #[pymodule_export]
    use super::{
        LinkHalf, LinkKey, Opener, Params, Prepared, PublicKey, ReaderKey, SecretKey, Sizes, digest,
    };

    #[pymodule_export]
    const BUDGET_MAX: u64 = super::lib::Demand::BUDGET_MAX;
    #[pymodule_export]
    const HOPS_MAX: u32 = super::lib::HOPS_MAX;
}

/// The hash by which a reader knows a fresh capsule. Its publisher must sign it.
#[pyfunction]
fn digest(py: Python, capsule: &[u8]) -> [u8; 32] {
    detached(py, || lib::digest(capsule))
}

/// A parameter set for up to `HOPS_MAX` hops, and for `delivery_budget` deliveries from one source: 2**28 by default.
///
/// A later release may choose another for the same arguments, so store `to_bytes()`.
#[pyclass(frozen, eq, module = "veilbus.checked")]
#[derive(PartialEq)]
pub struct Params(lib::Params);

#[pymethods]
impl Params {
    #[new]
    #[pyo3(signature = (*, security = 128, delivery_budget = None))]
    fn new(py: Python, security: u32, delivery_budget: Option<u64>) -> PyResult<Self> {
        let mut demand = lib::Demand::default();
        demand.security = super::security(security)?;
        demand.delivery_budget = delivery_budget.unwrap_or(demand.delivery_budget);
        work(py, || lib::Params::generate(&demand)).map(Self)
    }

    /// A versioned description of the set, complete in itself.
    fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// Reads what `to_bytes` wrote. Any consistent set is accepted: ask `is_fit_for_topics` about another's.
    #[staticmethod]
    fn from_bytes(py: Python, data: &[u8]) -> PyResult<Self> {
        work(py, || lib::Params::from_bytes(data)).map(Self)
    }

    /// The level that the set was made for, in bits.
    #[getter]
    fn security(&self) -> u32 {
        self.0.security().bits()
    }

    /// The block size that the primal attack on its keys needs. ML-KEM-512 has 406.
    #[getter]
    fn block_size(&self) -> u32 {
        self.0.block_size()
    }

    /// For how many pairs of a capsule and a recipient one source key may serve.
    #[getter]
    fn delivery_budget(&self) -> u64 {
        self.0.delivery_budget()
    }

    /// The ring's degree.
    #[getter]
    fn degree(&self) -> usize {
        self.0.degree()
    }

    /// The prime factors of a capsule's modulus.
    #[getter]
    fn primes(&self) -> Vec<u32> {
        self.0.primes().to_vec()
    }

    /// The prime by which the keys' modulus exceeds a capsule's.
    #[getter]
    fn special_prime(&self) -> u32 {
        self.0.special_prime()
    }

    /// The lengths of its keys and capsules.
    #[getter]
    fn sizes(&self) -> Sizes {
        let lib::Sizes { public_key, capsule, reader_key, link_key, .. } = self.0.sizes();
        Sizes { public_key, capsule, reader_key, link_key }
    }

    /// The length of a delivery that has taken so many hops, itself among them.
    fn delivery_bytes(&self, hops: u32) -> usize {
        self.0.delivery_bytes(hops)
    }

    /// The base-2 logarithm of the noise model's bound on a wrong verdict, after so many hops.
    fn log2_failure(&self, hops: u32) -> f64 {
        self.0.log2_failure(hops)
    }

    /// Whether the set is as hard as the ML-KEM of its level, reliable, and floods widely enough for its budget.
    fn is_fit_for_topics(&self) -> bool {
        self.0.is_fit_for_topics()
    }

    /// How often a capsule has been forwarded.
    fn hops_taken(&self, py: Python, capsule: &[u8]) -> PyResult<u32> {
        work(py, || self.0.hops_taken(capsule))
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// The lengths of a set's objects in bytes, headers included.
#[pyclass(frozen, get_all, module = "veilbus.checked")]
pub struct Sizes {
    /// A public key.
    public_key: usize,
    /// A capsule, fresh or forwarded.
    capsule: usize,
    /// A reader's key, and also the public half of a link's.
    reader_key: usize,
    /// A link's key.
    link_key: usize,
}

stored! {
    /// A source's or a reader's secret. It is drawn at random unless a 32-byte seed is given.
    "veilbus.checked", SecretKey(lib::SecretKey), params: &Params => &params.0;

    #[new]
    #[pyo3(signature = (params, *, seed = None))]
    fn new(py: Python, params: &Params, seed: Option<&[u8]>) -> PyResult<Self> {
        let seed = seed_or_random(seed)?;
        Ok(Self(detached(py, || lib::SecretKey::from_seed(&params.0, &seed))))
    }

    /// The key to which publishers encapsulate.
    fn public_key(&self, py: Python) -> PublicKey {
        PublicKey(detached(py, || self.0.public_key()))
    }

    /// The key with which a proxy delivers from this key to `reader`. It is the same every time.
    fn reader_key(&self, py: Python, reader: &SecretKey) -> PyResult<ReaderKey> {
        work(py, || self.0.reader_key(&reader.0)).map(ReaderKey)
    }

    /// The key with which a proxy forwards from this key to `target`. It is the same every time.
    fn link_key(&self, py: Python, target: &PublicKey) -> PyResult<LinkKey> {
        work(py, || self.0.link_key(&target.0)).map(LinkKey)
    }
}

stored! {
    /// A source's public key. Publishers, proxies and readers all need it.
    "veilbus.checked", PublicKey(lib::PublicKey), params: &Params => &params.0;

    /// Draws a 32-byte key, and returns it with its capsule. The capsule opens only with the same `context`.
    fn encapsulate<'py>(&self, py: Python<'py>, context: &[u8]) -> (Bound<'py, PyBytes>, Vec<u8>) {
        let (key, capsule) = detached(py, || self.0.encapsulate(context, &mut rng()));
        (PyBytes::new(py, &*key), capsule)
    }

    /// Does the part of a hop that all recipients share. The capsule must be under this key.
    ///
    /// A proxy that keeps one secret 32-byte seed answers a repeated request with the same bytes. Without a seed,
    /// every answer counts towards the delivery budget.
    #[pyo3(signature = (capsule, *, seed = None))]
    fn prepare(&self, py: Python, capsule: &[u8], seed: Option<&[u8]>) -> PyResult<Prepared> {
        let seed = seed_or_random(seed)?;
        work(py, || self.0.prepare(capsule, &seed)).map(Prepared)
    }
}

stored! {
    /// Delivers a source's capsules to one reader. Keep it from the reader, who could work out the source's secret.
    "veilbus.checked", ReaderKey(lib::ReaderKey), params: &Params => &params.0;
}

stored! {
    /// Forwards a source's capsules to another source. Keep it from that one, who could work out the first's secret.
    "veilbus.checked", LinkKey(lib::LinkKey), params: &Params => &params.0;

    /// What readers beyond the link need of this key. It is no secret.
    fn public_half(&self, py: Python) -> LinkHalf {
        LinkHalf(detached(py, || self.0.public_half()))
    }
}

stored! {
    /// The half of a `LinkKey` that the source's secret does not enter.
    "veilbus.checked", LinkHalf(lib::LinkHalf), params: &Params => &params.0;
}

/// A capsule that is ready to be delivered or forwarded to any number of recipients.
#[pyclass(frozen, module = "veilbus.checked")]
pub struct Prepared(lib::Prepared);

#[pymethods]
impl Prepared {
    /// Takes the last hop, to a reader. The result is small.
    fn deliver(&self, py: Python, key: &ReaderKey) -> PyResult<Vec<u8>> {
        work(py, || self.0.deliver(&key.0))
    }

    /// Takes a hop to another source, and gives a capsule under its key.
    fn forward(&self, py: Python, key: &LinkKey) -> PyResult<Vec<u8>> {
        work(py, || self.0.forward(&key.0))
    }
}

/// Opens the deliveries that reach one reader along one way.
///
/// `links` has each source that forwards with the public half of its link, the publishers' source first. `last` is
/// the source whose proxy delivers.
#[pyclass(frozen, module = "veilbus.checked")]
pub struct Opener(lib::Opener);

#[pymethods]
impl Opener {
    #[new]
    fn new(
        py: Python,
        reader: &SecretKey,
        links: Vec<(Py<PublicKey>, Py<LinkHalf>)>,
        last: &PublicKey,
    ) -> PyResult<Self> {
        let copies = links.iter().map(|(source, half)| (source.get().0.clone(), half.get().0.clone()));
        work(py, || lib::Opener::new(reader.0.clone(), copies.collect(), last.0.clone())).map(Self)
    }

    /// The key in a delivery of the capsule that has this `context` and digest.
    ///
    /// Anything else raises `TamperedError`, which does not tell which step of the check failed.
    fn open<'py>(
        &self,
        py: Python<'py>,
        delivery: &[u8],
        context: &[u8],
        signed_digest: &[u8],
    ) -> PyResult<Bound<'py, PyBytes>> {
        let signed_digest = secret("digest", signed_digest)?;
        let key = detached(py, || self.0.open(delivery, context, signed_digest)).map_err(tampered)?;
        Ok(PyBytes::new(py, &*key))
    }
}
