//! TLS, with the checks that libpq makes for each `sslmode`.

use std::{io, net::TcpStream, path::Path, sync::Arc};

use chrono::Utc;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    StreamOwned,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use super::{
    certificate::Certificate,
    settings::{Settings, SslMode},
};

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

/// Makes the handshake on `socket`, whose server has agreed to TLS.
pub fn start(mut socket: TcpStream, settings: &Settings) -> io::Result<TlsStream> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that builds anywhere")]
    let provider = ring::default_provider();
    let verifier = Verifier::new(settings, provider.signature_verification_algorithms)?;
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match &settings.client_certificate {
        Some((chain, file)) => {
            let key = PrivateKeyDer::from_pem_file(file).map_err(|_| unreadable(file, "an unencrypted PEM key"))?;
            config.with_client_auth_cert(certificates(chain)?, key).map_err(io::Error::other)?
        }
        None => config.with_no_client_auth(),
    };
    let name = ServerName::try_from(settings.host.clone()).map_err(io::Error::other)?;
    let mut connection = ClientConnection::new(config.into(), name).map_err(io::Error::other)?;
    while connection.is_handshaking() {
        connection.complete_io(&mut socket).map_err(|error| {
            io::Error::other(format!("TLS failed ({error}); check PGHOST, PGSSLMODE and PGSSLROOTCERT"))
        })?;
    }
    Ok(StreamOwned::new(connection, socket))
}

fn unreadable(file: &Path, what: &str) -> io::Error {
    io::Error::other(format!("cannot read {what} from {}", file.display()))
}

fn certificates(file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| unreadable(file, "a PEM certificate"))
}

/// Checks the server's certificate as far as the settings ask.
#[derive(Debug)]
struct Verifier {
    /// The trusted certificates, or `None` if any will do.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(settings: &Settings, algorithms: WebPkiSupportedAlgorithms) -> io::Result<Self> {
        let trusted = match &settings.root_certificates {
            Some(file) if file == Path::new("system") => Some(rustls_native_certs::load_native_certs().certs),
            Some(file) if settings.ssl_mode >= SslMode::Require => Some(certificates(file)?),
            None if settings.ssl_mode >= SslMode::VerifyCa => {
                return Err(io::Error::other(
                    "PGSSLMODE needs a certificate to trust; set PGSSLROOTCERT to its file, or to `system`",
                ));
            }
            _ => None,
        };
        Ok(Self { trusted, checks_name: settings.ssl_mode == SslMode::VerifyFull, algorithms })
    }
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Result<Certificate<'a>, Error> {
    Certificate::parse(certificate).ok_or(CertificateError::BadEncoding.into())
}

impl ServerCertVerifier for Verifier {
    /// Beyond the rules of the web, libpq accepts a self-signed certificate that is itself trusted, and a host that is
    /// only in the common name. PostgreSQL's manual makes such certificates.
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let fields = parse(server)?;
        if !trusted.iter().any(|trusted| **trusted == **server) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            let server = ParsedCertificate::try_from(server)?;
            verify_server_cert_signed_by_trust_anchor(&server, &roots, intermediates, now, self.algorithms.all)?;
        } else if !fields.is_valid_at(Utc::now()) {
            return Err(CertificateError::Expired.into());
        }
        if self.checks_name
            && !fields.only_name().is_some_and(|only| only.eq_ignore_ascii_case(name.to_str().as_bytes()))
        {
            verify_server_name(&ParsedCertificate::try_from(server)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // Only the key is read, because rustls cannot parse a certificate of version 1.
        verify_tls13_signature_with_raw_key(message, &parse(server)?.public_key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
