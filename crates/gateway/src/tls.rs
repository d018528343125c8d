//! TLS towards a gateway's clients, with the operator's certificate.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs::default_provider},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_rustls::TlsAcceptor;
use veilbus_envelope::{Context, Result, error};
use veilbus_home::files::{decode_text, unreadable};
use zeroize::Zeroizing;

use crate::client_ca::ClientCa;

/// The PEM files of a certificate chain and of its private key.
pub struct TlsFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
    /// The certificates of one or more CAs. With it, every client must show a certificate from one of them.
    pub client_ca: Option<PathBuf>,
}

/// One reading of the [`TlsFiles`]. Each has its own cache of TLS sessions, so none is resumed across a reload.
pub struct Tls {
    pub acceptor: TlsAcceptor,
    pub client_ca: Option<Arc<ClientCa>>,
}

impl Tls {
    pub fn read(files: &TlsFiles) -> Result<Self> {
        let provider = Arc::new(default_provider());
        let identity = read_identity(files, &provider)?;
        let client_ca = files.client_ca.as_deref().map(|path| read_client_ca(path, &provider)).transpose()?;
        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .context("cannot set up TLS")?;
        let builder = match &client_ca {
            Some(client_ca) => builder.with_client_cert_verifier(client_ca.clone()),
            None => builder.with_no_client_auth(),
        };
        let config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        Ok(Self { acceptor: Arc::new(config).into(), client_ca })
    }
}

fn read_identity(files: &TlsFiles, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let chain_file = files.chain.display();
    let key_file = files.key.display();
    let chain = read_certificates(&files.chain)?;
    let key = PrivateKeyDer::from_pem_slice(read_text(&files.key)?.as_bytes())
        .map_err(|_| error!(Invalid, "{key_file} holds no unencrypted PEM private key"))?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        error!(Invalid, "cannot use the key in {key_file}")
            .with_hint("use RSA of at least 2048 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")
    })?;
    // The check in rustls refuses X.509 v1, which `openssl x509 -req` makes. Its reader of trust anchors takes it.
    let certificate = webpki::anchor_from_trusted_cert(&chain[0])
        .map_err(|_| error!(Invalid, "the first certificate in {chain_file} is malformed"))?;
    if key.public_key() != Some(webpki::spki_for_anchor(&certificate)) {
        return Err(error!(Invalid, "{key_file} is not the key of the first certificate in {chain_file}")
            .with_hint("put the gateway's own certificate first, and give the key that it was made for"));
    }
    Ok(CertifiedKey::new(chain, key))
}

fn read_client_ca(path: &Path, provider: &Arc<CryptoProvider>) -> Result<Arc<ClientCa>> {
    let client_ca = ClientCa::new(read_certificates(path)?, provider);
    client_ca.map(Arc::new).map_err(|cause| cause.during(path.display()))
}

/// Returns at least one certificate.
fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err(error!(Invalid, "{} holds no PEM certificate", path.display())),
        Err(_) => Err(error!(Invalid, "{} holds PEM that is malformed or cut short", path.display())),
    }
}

fn read_text(path: &Path) -> Result<Zeroizing<String>> {
    let bytes = Zeroizing::new(std::fs::read(path).map_err(|cause| unreadable(path, cause))?);
    Ok(Zeroizing::new(decode_text(&bytes)))
}
