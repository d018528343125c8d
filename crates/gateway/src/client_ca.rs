//! Checking a client's certificate, and reading the user's name from it.

use std::sync::Arc;

use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use veilbus_envelope::{Context, Result, error};
use x509_cert::{
    Certificate,
    der::{Decode, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::name::DirectoryString,
};

use crate::{subjects::is_text, x509_v1::V1Certificate};

/// The CAs whose certificates admit a client. Version 3 certificates are left to rustls.
#[derive(Debug)]
pub struct ClientCa {
    roots: Arc<RootCertStore>,
    v3: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCa {
    pub fn new(certificates: Vec<CertificateDer>, provider: &Arc<CryptoProvider>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for (number, certificate) in (1..).zip(certificates) {
            roots.add(certificate).map_err(|_| error!(Invalid, "certificate {number} is malformed"))?;
        }
        let roots = Arc::new(roots);
        let v3 = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .context("cannot set up TLS")?;
        Ok(Self { roots, v3, algorithms: provider.signature_verification_algorithms })
    }

    /// The name in the chain's first certificate, if the chain is valid now.
    pub fn identify(&self, chain: &[CertificateDer]) -> Option<String> {
        let (own, intermediates) = chain.split_first()?;
        self.verify(own, intermediates, UnixTime::now()).ok()
    }

    fn verify(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<String, Error> {
        match V1Certificate::parse(own) {
            Some(v1) => v1.verify(&self.roots.roots, &self.algorithms, now)?,
            None => {
                self.v3.verify_client_cert(own, intermediates, now)?;
            }
        }
        common_name(own).ok_or_else(|| {
            Error::General("a certificate must have one common name (CN), which names its user".into())
        })
    }
}

/// A subject with two common names has none here, since programs differ on which one counts.
fn common_name(certificate: &CertificateDer) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let subject = certificate.tbs_certificate().subject();
    let names: Vec<_> = subject.iter().filter(|attribute| attribute.oid == COMMON_NAME).collect();
    let [name] = names[..] else { return None };
    let name = String::from(DirectoryString::try_from(&name.value).ok()?);
    (!name.is_empty() && is_text(&name)).then_some(name)
}

impl PartialEq for ClientCa {
    fn eq(&self, other: &Self) -> bool {
        self.roots.roots == other.roots.roots
    }
}

impl ClientCertVerifier for ClientCa {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.v3.root_hint_subjects()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.v3.supported_verify_schemes()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(own, intermediates, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match V1Certificate::parse(own) {
            Some(v1) => v1.verify_tls12_signature(message, signed, &self.algorithms),
            None => self.v3.verify_tls12_signature(message, own, signed),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match V1Certificate::parse(own) {
            Some(v1) => v1.verify_tls13_signature(message, signed, &self.algorithms),
            None => self.v3.verify_tls13_signature(message, own, signed),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{str::FromStr, time::Duration};

    use rcgen::{KeyPair, PKCS_ED25519, PublicKeyData, SigningKey};
    use rustls::{
        CertificateError, ClientConfig, ServerConfig, SupportedProtocolVersion,
        crypto::aws_lc_rs::default_provider,
        pki_types::PrivateKeyDer,
        sign::{CertifiedKey, SingleCertAndKey},
        version::{TLS12, TLS13},
    };
    use tokio_rustls::{TlsAcceptor, TlsConnector};
    use x509_cert::{
        der::{Any, Encode, Tag, asn1::BitString, oid::db::rfc8410::ID_ED_25519},
        name::Name,
        time::Validity,
    };

    use super::*;

    fn sequence(parts: &[&[u8]]) -> Vec<u8> {
        Any::new(Tag::Sequence, parts.concat()).unwrap().to_der().unwrap()
    }

    /// A self-signed certificate of version 1 for `lamp`, which is valid for an hour from now.
    fn v1_certificate(key: &KeyPair) -> CertificateDer<'static> {
        let serial = 1.to_der().unwrap();
        let algorithm = sequence(&[&ID_ED_25519.to_der().unwrap()]);
        let name = Name::from_str("CN=lamp").unwrap().to_der().unwrap();
        let validity: Validity = Validity::from_now(Duration::from_secs(3600)).unwrap();
        let validity = validity.to_der().unwrap();
        let body = sequence(&[&serial, &algorithm, &name, &validity, &name, &key.subject_public_key_info()]);
        let signature = BitString::from_bytes(&key.sign(&body).unwrap()).unwrap();
        sequence(&[&body, &algorithm, &signature.to_der().unwrap()]).into()
    }

    fn trusting(certificate: &CertificateDer) -> ClientCa {
        ClientCa::new(vec![certificate.clone()], &default_provider().into()).unwrap()
    }

    fn private(key: &KeyPair) -> PrivateKeyDer<'static> {
        PrivateKeyDer::Pkcs8(key.serialize_der().into())
    }

    /// Whether the server completes a handshake with a client that shows `certificate` and signs with `key`.
    async fn is_accepted(
        certificate: &CertificateDer<'static>,
        key: &KeyPair,
        version: &'static SupportedProtocolVersion,
    ) -> bool {
        let provider = Arc::new(default_provider());
        let own = rcgen::generate_simple_self_signed(["gateway".into()]).unwrap();
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_client_cert_verifier(Arc::new(trusting(certificate)))
            .with_single_cert(vec![own.cert.der().clone()], private(&own.signing_key))
            .unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(own.cert.der().clone()).unwrap();
        let key = provider.key_provider.load_private_key(private(key)).unwrap();
        let identity = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.clone()], key));
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_client_cert_resolver(Arc::new(identity));

        let (near, far) = tokio::io::duplex(1 << 16);
        let connecting = TlsConnector::from(Arc::new(client)).connect("gateway".try_into().unwrap(), near);
        let accepting = TlsAcceptor::from(Arc::new(server)).accept(far);
        tokio::join!(connecting, accepting).1.is_ok()
    }

    #[tokio::test]
    async fn a_v1_certificate_is_of_no_use_without_its_key() {
        let key = KeyPair::generate_for(&PKCS_ED25519).unwrap();
        let other_key = KeyPair::generate_for(&PKCS_ED25519).unwrap();
        let certificate = v1_certificate(&key);
        for version in [&TLS12, &TLS13] {
            assert!(is_accepted(&certificate, &key, version).await);
            assert!(!is_accepted(&certificate, &other_key, version).await);
        }
    }

    #[test]
    fn a_v1_certificate_holds_only_unaltered_and_in_its_period() {
        let certificate = v1_certificate(&KeyPair::generate_for(&PKCS_ED25519).unwrap());
        let client_ca = trusting(&certificate);
        let verify_at = |time| client_ca.verify(&certificate, &[], UnixTime::since_unix_epoch(time));
        let now = Duration::from_secs(UnixTime::now().as_secs());
        let day = Duration::from_secs(86_400);
        assert_eq!(verify_at(now), Ok("lamp".into()));
        assert_eq!(verify_at(now - day), Err(CertificateError::NotValidYet.into()));
        assert_eq!(verify_at(now + day), Err(CertificateError::Expired.into()));
        for bit in 0..certificate.len() * 8 {
            let mut altered = certificate.to_vec();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(client_ca.identify(&[altered.into()]), None, "bit {bit}");
        }
    }
}
