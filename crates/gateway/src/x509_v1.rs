//! Client certificates of X.509 version 1, which `openssl x509 -req` makes and rustls does not take.
//!
//! Such a certificate has no extensions. It is accepted only straight from a trusted CA that has no name constraints,
//! so there is no path to build. What remains of RFC 5280, section 6.1.3, is the issuer's name, the signature and the
//! period of validity. The parsing is `x509-cert`'s, and the signatures are checked by `webpki`.

use rustls::{
    CertificateError, DigitallySignedStruct, Error,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime},
};
use webpki::RawPublicKeyEntity;
use x509_cert::{
    Certificate, Version,
    der::{Decode, Encode, EncodeValue},
};

pub struct V1Certificate(Certificate);

impl V1Certificate {
    /// Returns `None` for anything but a well-formed certificate of version 1.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let certificate = Certificate::from_der(der).ok()?;
        let body = certificate.tbs_certificate();
        let is_v1 = body.version() == Version::V1 && body.extensions().is_none();
        let has_one_algorithm = body.signature() == certificate.signature_algorithm();
        (is_v1 && has_one_algorithm).then_some(Self(certificate))
    }

    /// Checks that one of `anchors` issued the certificate, and that it is valid at `now`.
    pub fn verify(
        &self,
        anchors: &[TrustAnchor],
        algorithms: &WebPkiSupportedAlgorithms,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let body = self.0.tbs_certificate();
        let issuer = contents(body.issuer())?;
        let algorithm = contents(body.signature())?;
        // The body is encoded anew, so the signature covers exactly the values that were read.
        let signed = body.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let signature = self.0.signature().as_bytes().ok_or(CertificateError::BadEncoding)?;
        let candidates = algorithms.all.iter().filter(|it| *it.signature_alg_id() == *algorithm);
        let candidates: Vec<_> = candidates.copied().collect();

        let is_issuer =
            |anchor: &&TrustAnchor| *anchor.subject == *issuer && anchor.name_constraints.is_none();
        let issuer_keys: Vec<_> = anchors.iter().filter(is_issuer).map(webpki::spki_for_anchor).collect();
        if issuer_keys.is_empty() {
            return Err(CertificateError::UnknownIssuer);
        }
        if !issuer_keys.iter().any(|key| is_signed(key, &candidates, &signed, signature)) {
            return Err(CertificateError::BadSignature);
        }
        if now.as_secs() < body.validity().not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet);
        }
        if now.as_secs() > body.validity().not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired);
        }
        Ok(())
    }

    pub fn verify_tls12_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.key()?;
        // In TLS 1.2 a scheme does not fix the curve, so it stands for several algorithms.
        let mut offered = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        if offered.any(|(_, candidates)| is_signed(&key, candidates, message, signed.signature())) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    pub fn verify_tls13_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &self.key()?, signed, algorithms)
    }

    fn key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
        let key = self.0.tbs_certificate().subject_public_key_info().to_der();
        key.map(Into::into).map_err(|_| CertificateError::BadEncoding)
    }
}

fn is_signed(
    key: &SubjectPublicKeyInfoDer,
    candidates: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = RawPublicKeyEntity::try_from(key) else { return false };
    candidates.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

/// A value's DER without its tag and length, which is how rustls holds names and algorithms.
fn contents(value: &impl EncodeValue) -> Result<Vec<u8>, CertificateError> {
    let mut bytes = Vec::new();
    value.encode_value(&mut bytes).map_err(|_| CertificateError::BadEncoding)?;
    Ok(bytes)
}
