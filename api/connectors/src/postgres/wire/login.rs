//! Proves to the server who we are.

use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256},
    },
    message::frontend,
};
use ripple_engine::{Error, ErrorKind, Result};

use super::{
    connection::Connection,
    reader::Reader,
    settings::{Binding, Settings},
};

/// The server's requests.
const ACCEPTED: u32 = 0;
const CLEAR_PASSWORD: u32 = 3;
const MD5_PASSWORD: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

/// Answers the server's requests until it accepts the login.
pub fn log_in(connection: &mut Connection, settings: &Settings) -> Result<()> {
    let refuse = |why: &str| Error::new(ErrorKind::Input, format!("cannot log in to {}: {why}", settings.place()));
    let no_password = || refuse("it asks for a password; set PGPASSWORD, or put it in a ~/.pgpass of mode 0600");
    let password = || settings.password.as_deref().map(str::as_bytes).ok_or_else(no_password);
    let unbound =
        || refuse("PGCHANNELBINDING=require needs SCRAM over TLS, and a certificate signed with SHA-256 or SHA-384");

    let (request, details) = next_request(connection)?;
    match request {
        SASL => {
            let offers = |name: &str| details.split(|byte| *byte == 0).any(|offer| offer == name.as_bytes());
            let hash = connection.binding_hash().filter(|_| settings.binding != Binding::Disable);
            let (mechanism, binding) = match hash {
                Some(hash) if offers(SCRAM_SHA_256_PLUS) => {
                    (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
                }
                _ if settings.binding == Binding::Require => return Err(unbound()),
                _ if !offers(SCRAM_SHA_256) => return Err(refuse("use `scram-sha-256` or `cert` in pg_hba.conf")),
                Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
            };
            let mut scram = ScramSha256::new(password()?, binding);
            let unproved = |_| refuse("the server could not prove that it knows the password");
            connection.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))?;
            scram.update(&expect(connection, SASL_CONTINUE)?).map_err(unproved)?;
            connection.send(|out| frontend::sasl_response(scram.message(), out))?;
            scram.finish(&expect(connection, SASL_FINAL)?).map_err(unproved)?;
        }
        _ if settings.binding == Binding::Require => return Err(unbound()),
        ACCEPTED => return Ok(()),
        CLEAR_PASSWORD => {
            let password = password()?;
            connection.send(|out| frontend::password_message(password, out))?;
        }
        MD5_PASSWORD => {
            let hash = md5_hash(settings.user.as_bytes(), password()?, Reader(&details).array()?);
            connection.send(|out| frontend::password_message(hash.as_bytes(), out))?;
        }
        _ => return Err(refuse("use `scram-sha-256` or `cert` in pg_hba.conf")),
    }
    expect(connection, ACCEPTED).map(drop)
}

fn next_request(connection: &mut Connection) -> Result<(u32, Vec<u8>)> {
    let message = connection.expect(b'R')?;
    let mut reader = Reader(&message);
    Ok((reader.u32()?, reader.0.to_vec()))
}

/// The details of the next request, which must be `wanted`.
fn expect(connection: &mut Connection, wanted: u32) -> Result<Vec<u8>> {
    let (request, details) = next_request(connection)?;
    if request == wanted { Ok(details) } else { Err(super::reader::malformed()) }
}
