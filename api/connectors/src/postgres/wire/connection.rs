//! One connection to a server: its messages, and simple queries.

use std::{
    io::{self, ErrorKind as IoKind},
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use ripple_engine::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;

use super::{
    login::log_in,
    reader::{Reader, malformed},
    settings::{Settings, SslMode},
    socket::{self, Socket},
};

/// How long the server may take to answer an ordinary query.
const PATIENCE: Duration = Duration::from_secs(600);
const READ_BYTES: usize = 64 << 10;
/// A read of fewer bytes has caught up with the server.
const SHORT_READ_BYTES: usize = 1024;
/// The server sends each change in a packet of its own, and waking a reader for each one slows the server down. So a
/// reader that has caught up with a stream lets packets gather for this long.
const GATHER: Duration = Duration::from_millis(2);
/// The server sends no message longer than this.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// Fixes how values are written, and turns off the limits that a long run would meet. The server then finds a dead
/// client through TCP. An older server lacks some of these settings.
const SESSION_SETTINGS: &str = "
    SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
        ('DateStyle', 'ISO'), ('IntervalStyle', 'iso_8601'), ('TimeZone', 'UTC'), ('extra_float_digits', '3'),
        ('bytea_output', 'hex'), ('row_security', 'off'), ('synchronous_commit', 'local'), ('jit', 'off'),
        ('default_transaction_read_only', 'off'), ('statement_timeout', '0'), ('lock_timeout', '0'),
        ('transaction_timeout', '0'), ('idle_session_timeout', '0'), ('idle_in_transaction_session_timeout', '0'),
        ('wal_sender_timeout', '0'), ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'),
        ('tcp_keepalives_count', '3')
    ) wanted (name, value) USING (name)";

/// What a connection is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Sql,
    /// The commands of logical replication, and SQL too.
    Replication,
}

/// A row of a query's result, as text.
pub type Row = Vec<Option<String>>;

/// A connection that has logged in.
pub struct Connection {
    socket: Box<dyn Socket>,
    /// The bytes that have arrived and have not been taken.
    input: BytesMut,
    chunk: Vec<u8>,
    /// The socket's present limit on a read.
    timeout: Option<Duration>,
    /// How long [`receive`](Self::receive) waits.
    pub patience: Option<Duration>,
    /// Whether the last message was part of a stream.
    is_streaming: bool,
    /// How many bytes the last read gave.
    last_read: usize,
    place: String,
    /// The SQLSTATE of the server's last error.
    error_code: String,
}

impl Connection {
    pub fn open(settings: &Settings, purpose: Use) -> Result<Self> {
        let wants_tls = settings.ssl_mode >= SslMode::Prefer;
        let mut connection = Self::connect(settings, wants_tls)?;
        if let Err(error) = connection.start(settings, purpose) {
            // pg_hba.conf may admit only the other kind of connection.
            if connection.error_code != "28000" || !matches!(settings.ssl_mode, SslMode::Allow | SslMode::Prefer) {
                return Err(error);
            }
            connection = Self::connect(settings, !wants_tls).map_err(|_| error.clone())?;
            connection.start(settings, purpose).map_err(|_| error)?;
        }
        connection.query(SESSION_SETTINGS)?;
        connection.patience = Some(PATIENCE);
        Ok(connection)
    }

    fn connect(settings: &Settings, wants_tls: bool) -> Result<Self> {
        let place = settings.place();
        let failed = |error| Error::new(ErrorKind::Storage, format!("cannot connect to {place}: {}", describe(&error)));
        let socket = socket::open(settings, wants_tls).map_err(failed)?;
        let timeout = settings.timeout;
        socket.set_timeout(timeout).map_err(failed)?;
        let (input, is_streaming, last_read, error_code) = Default::default();
        let chunk = vec![0; READ_BYTES];
        Ok(Self { socket, input, chunk, timeout, patience: timeout, is_streaming, last_read, place, error_code })
    }

    fn start(&mut self, settings: &Settings, purpose: Use) -> Result<()> {
        let Settings { user, database, application, options, .. } = settings;
        let mut parameters = vec![("user", user.as_str()), ("database", database), ("application_name", application)];
        parameters.push(("client_encoding", "UTF8"));
        parameters.extend(options.as_deref().map(|options| ("options", options)));
        parameters.extend((purpose == Use::Replication).then_some(("replication", "database")));
        self.send(|out| frontend::startup_message(parameters, out))?;
        log_in(self, settings)?;
        self.rows().map(drop)
    }

    /// The hash of the server's certificate for SCRAM, if there is one.
    pub(super) fn binding_hash(&self) -> Option<Vec<u8>> {
        self.socket.certificate()?.binding_hash()
    }

    /// Sends the message that `write` makes.
    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|error| Error::wrap(ErrorKind::Input, error).context("cannot ask PostgreSQL"))?;
        self.socket.write_all(&message).and_then(|()| self.socket.flush()).map_err(|error| self.lost(&error))
    }

    /// The tag and the body of the next message, or `None` if nothing arrives for `timeout`. The server's errors
    /// become ours, and its notices are skipped.
    pub fn receive_within(&mut self, timeout: Option<Duration>) -> Result<Option<(u8, Bytes)>> {
        loop {
            match self.take_message()? {
                Some((b'E', body)) => return Err(self.server_error(&body)),
                Some((b'N' | b'S' | b'K', _)) => {}
                Some(message) => return Ok(Some(message)),
                None if self.read(timeout).map_err(|error| self.lost(&error))? => {}
                None => return Ok(None),
            }
        }
    }

    pub fn receive(&mut self) -> Result<(u8, Bytes)> {
        self.receive_within(self.patience)?.ok_or_else(|| self.lost(&IoKind::TimedOut.into()))
    }

    /// The body of the next message, which must have the tag `tag`.
    pub fn expect(&mut self, tag: u8) -> Result<Bytes> {
        let (found, body) = self.receive()?;
        if found == tag { Ok(body) } else { Err(malformed()) }
    }

    fn take_message(&mut self) -> Result<Option<(u8, Bytes)>> {
        let Some(&[tag, ref length @ ..]) = self.input.first_chunk::<5>() else { return Ok(None) };
        // The length counts its own four bytes.
        let length = (u32::from_be_bytes(*length) as usize).checked_sub(4);
        let length = length.filter(|length| *length <= MAX_MESSAGE_BYTES).ok_or_else(malformed)?;
        if self.input.len() < 5 + length {
            return Ok(None);
        }
        self.input.advance(5);
        self.is_streaming = tag == b'd';
        Ok(Some((tag, self.input.split_to(length).freeze())))
    }

    /// Reads some more bytes. Returns false if none came within `timeout`.
    fn read(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        if timeout != self.timeout {
            self.socket.set_timeout(timeout)?;
            self.timeout = timeout;
        }
        if self.is_streaming && self.last_read < SHORT_READ_BYTES {
            std::thread::sleep(GATHER);
        }
        match self.socket.read(&mut self.chunk) {
            Ok(0) => return Err(IoKind::UnexpectedEof.into()),
            Ok(length) => {
                self.input.extend_from_slice(&self.chunk[..length]);
                self.last_read = length;
            }
            Err(error) if matches!(error.kind(), IoKind::WouldBlock | IoKind::TimedOut) => return Ok(false),
            Err(error) if error.kind() == IoKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Runs `sql`, and returns the rows of all of its statements. After an error, the connection can be used again
    /// unless the server has closed it.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.send(|out| frontend::query(sql, out))?;
        self.error_code.clear();
        let rows = self.rows();
        if rows.is_err() && !self.error_code.is_empty() {
            _ = self.rows();
        }
        rows
    }

    /// Runs a query that gives one JSON value.
    pub fn query_json<T: DeserializeOwned>(&mut self, sql: &str) -> Result<T> {
        let json = self.query(sql)?.into_iter().flatten().flatten().next();
        serde_json::from_str(json.as_deref().unwrap_or("null"))
            .map_err(|error| Error::wrap(ErrorKind::Storage, error).context("cannot read PostgreSQL's catalog"))
    }

    /// Collects rows until the server is ready for another query.
    pub fn rows(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        loop {
            match self.receive()? {
                (b'Z', _) => return Ok(rows),
                (b'D', body) => {
                    let mut reader = Reader(&body);
                    let values = (0..reader.u16()?).map(|_| Ok(reader.value()?.map(str::to_owned)));
                    rows.push(values.collect::<Result<_>>()?);
                }
                _ => {}
            }
        }
    }

    /// The SQLSTATE with which the last query failed.
    pub fn error_code(&self) -> &str {
        &self.error_code
    }

    /// The error for a connection that no longer works.
    pub fn lost(&self, error: &io::Error) -> Error {
        Error::new(ErrorKind::Storage, format!("lost the connection to {}: {}; run again", self.place, describe(error)))
    }

    fn server_error(&mut self, body: &[u8]) -> Error {
        let field = |tag: u8| {
            let mut fields = body.split(|byte| *byte == 0).filter_map(<[u8]>::split_first);
            fields.find(|(found, _)| **found == tag).map(|(_, text)| String::from_utf8_lossy(text).into_owned())
        };
        self.error_code = field(b'C').unwrap_or_default();
        // A refused login, an unknown database or a refused statement stays so until the user does something.
        let is_lasting = ["22", "28", "3D", "42"].iter().any(|class| self.error_code.starts_with(class));
        let advice = match self.error_code.as_str() {
            "28P01" => Some("check PGUSER and PGPASSWORD".to_owned()),
            "3D000" => Some("check PGDATABASE".to_owned()),
            _ => field(b'H'),
        };
        let mut message = format!("PostgreSQL ({}) says: {}", self.place, field(b'M').unwrap_or_default());
        message.extend(field(b'D').map(|detail| format!("\n{detail}")));
        message.extend(advice.map(|advice| format!("\nhelp: {advice}")));
        Error::new(if is_lasting { ErrorKind::Input } else { ErrorKind::Storage }, message)
    }
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        IoKind::WouldBlock | IoKind::TimedOut => "it does not answer".into(),
        IoKind::UnexpectedEof => "it hung up".into(),
        _ => error.to_string(),
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Without this, the server logs a lost client.
        _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}
