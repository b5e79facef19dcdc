//! Verifies the API server's certificate as Go does.
//!
//! Unlike rustls, Go takes a server's certificate that is itself in the trusted bundle, and one
//! that is marked as an authority. The name and the dates are checked in every case.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use webpki::EndEntityCert;

#[derive(Debug)]
pub(super) struct Trust {
    bundle: Vec<CertificateDer<'static>>,
    /// A Pod's bundle, which changes when the cluster's authority does.
    file: Option<PathBuf>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(super) fn new(
        bundle: &[Vec<u8>],
        file: Option<PathBuf>,
        provider: &Arc<CryptoProvider>,
    ) -> Self {
        let bundle = bundle.iter().cloned().map(CertificateDer::from).collect();
        Self { bundle, file, algorithms: provider.signature_verification_algorithms }
    }

    fn current_bundle(&self) -> Vec<CertificateDer<'static>> {
        let stored = self.file.as_ref().and_then(|file| CertificateDer::pem_file_iter(file).ok());
        stored.map_or_else(|| self.bundle.clone(), |stored| stored.flatten().collect())
    }

    /// Whether `root` has signed the certificate, and may sign for any name.
    fn has_signed(&self, root: &CertificateDer<'_>, certificate: &CertificateDer<'_>) -> bool {
        // RFC 5280 4.1: the signed part, the algorithm and the signature.
        let parts = yasna::parse_der(certificate, |reader| {
            reader.read_sequence(|fields| {
                let signed = fields.next().read_der()?;
                fields.next().read_der()?;
                Ok((signed, fields.next().read_bitvec_bytes()?.0))
            })
        });
        let anchor = webpki::anchor_from_trusted_cert(root);
        let (Ok((signed, signature)), Ok(anchor), Ok(issuer)) =
            (parts, anchor, EndEntityCert::try_from(root))
        else {
            return false;
        };
        let verifies = |&algorithm| issuer.verify_signature(algorithm, &signed, &signature).is_ok();
        anchor.name_constraints.is_none() && self.algorithms.all.iter().any(verifies)
    }
}

/// What is trusted where the kubeconfig names no authority.
pub(super) fn system_roots() -> Vec<Vec<u8>> {
    rustls_native_certs::load_native_certs().certs.iter().map(|root| root.to_vec()).collect()
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (bundle, mut roots) = (self.current_bundle(), RootCertStore::empty());
        roots.add_parsable_certificates(bundle.iter().cloned());
        let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        let is_listed = bundle.iter().any(|listed| listed == certificate);
        // webpki checks the dates before it gives either of the errors that are excused here.
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, all) {
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) if is_listed => {}
            Err(Error::InvalidCertificate(CertificateError::Other(other)))
                if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                if !is_listed && !bundle.iter().any(|root| self.has_signed(root, certificate)) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            verdict => verdict?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kube::Config;
    use kube::client::ConfigExt;
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    type Certificate = CertifiedIssuer<'static, KeyPair>;

    fn certificate(subject: &str, is_authority: bool, issuer: Option<&Certificate>) -> Certificate {
        let mut params = CertificateParams::new(["api.example.com".into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, subject);
        params.not_after = rcgen::date_time_ymd(2030, 1, 1);
        if is_authority {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        }
        let key = KeyPair::generate().unwrap();
        match issuer {
            Some(issuer) => CertifiedIssuer::signed_by(params, key, issuer),
            None => CertifiedIssuer::self_signed(params, key),
        }
        .unwrap()
    }

    fn accepts(trusted: &Certificate, shown: &Certificate, name: &str, year: u64) -> bool {
        let mut config = Config::new(http::Uri::default());
        config.root_cert = Some(vec![trusted.der().to_vec()]);
        let provider = config.rustls_client_config().unwrap().crypto_provider().clone();
        let now = UnixTime::since_unix_epoch(Duration::from_hours((year - 1970) * 8766));
        let trust = Trust::new(&[trusted.der().to_vec()], None, &provider);
        trust.verify_server_cert(shown.der(), &[], &name.try_into().unwrap(), &[], now).is_ok()
    }

    #[test]
    fn what_go_trusts_is_trusted_for_its_own_name_and_dates_only() {
        let (root, stranger) = (certificate("root", true, None), certificate("root", true, None));
        let plain = certificate("api", false, Some(&root));
        let marked = certificate("api", true, Some(&root));
        let lone = certificate("api", false, None);
        for (trusted, shown) in
            [(&root, &plain), (&root, &root), (&root, &marked), (&plain, &plain), (&lone, &lone)]
        {
            assert!(accepts(trusted, shown, "api.example.com", 2026));
            assert!(!accepts(trusted, shown, "other.example.com", 2026));
            assert!(!accepts(trusted, shown, "api.example.com", 2031));
            assert!(!accepts(&stranger, shown, "api.example.com", 2026));
        }
    }
}
