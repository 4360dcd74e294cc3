//! The bytes to and from a server, over TCP, TLS or a Unix socket.

#[cfg(unix)]
use std::os::unix::net::UnixStream;
use std::{
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use bytes::BytesMut;
use postgres_protocol::message::frontend;

use super::{
    certificate::Certificate,
    settings::{Settings, SslMode},
    tls::{self, TlsStream},
};

/// An open connection, before any login.
pub trait Socket: Read + Write + Send {
    /// Limits how long a read waits.
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()>;

    /// The server's certificate, if the connection has TLS.
    fn certificate(&self) -> Option<Certificate<'_>> {
        None
    }
}

impl Socket for TcpStream {
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout)
    }
}

#[cfg(unix)]
impl Socket for UnixStream {
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout)
    }
}

impl Socket for TlsStream {
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.sock.set_read_timeout(timeout)
    }

    fn certificate(&self) -> Option<Certificate<'_>> {
        Certificate::parse(self.conn.peer_certificates()?.first()?)
    }
}

/// Connects to the server, and asks for TLS if `wants_tls`.
pub fn open(settings: &Settings, wants_tls: bool) -> io::Result<Box<dyn Socket>> {
    #[cfg(unix)]
    if let Some(path) = settings.socket() {
        return Ok(Box::new(UnixStream::connect(path)?));
    }
    let mut socket = connect(settings)?;
    socket.set_nodelay(true)?;
    socket.set_timeout(settings.timeout)?;
    if !wants_tls {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request)?;
    let mut answer = [0];
    socket.read_exact(&mut answer)?;
    match &answer {
        b"S" => Ok(Box::new(tls::start(socket, settings)?)),
        b"N" if settings.ssl_mode < SslMode::Require => Ok(Box::new(socket)),
        b"N" => Err(io::Error::other("it has no TLS, which PGSSLMODE asks for; set `ssl = on` on the server")),
        _ => Err(io::Error::other("it does not answer as PostgreSQL does; check PGHOST and PGPORT")),
    }
}

/// Connects to the first of the host's addresses that answers.
fn connect(settings: &Settings) -> io::Result<TcpStream> {
    let host = settings.address.as_ref().unwrap_or(&settings.host);
    let mut result = Err(io::Error::other("the host has no address"));
    for address in (host.as_str(), settings.port).to_socket_addrs()? {
        result = result.or_else(|_| match settings.timeout {
            Some(timeout) => TcpStream::connect_timeout(&address, timeout),
            None => TcpStream::connect(address),
        });
    }
    result.map_err(|error| io::Error::other(format!("{error}; check PGHOST and PGPORT")))
}
