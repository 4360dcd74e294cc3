//! The stream of committed transactions from a slot.

use std::{
    collections::HashMap,
    io,
    time::{Duration, Instant},
};

use bytes::{BufMut, Bytes};
use postgres_protocol::message::frontend;
use ripple_engine::Result;

use super::{Change, Lsn, NamedSlot, Relation, pgoutput::Message};
use crate::postgres::wire::{Connection, Reader, Settings, Use, identifier, literal, malformed};

/// After this much silence, we ask the server how far it has read.
const ASK_AFTER: Duration = Duration::from_millis(50);
/// How long a look at the stream waits for a message, and how long it may take in all.
const GLANCE: Duration = Duration::from_millis(1);
const LONGEST_LOOK: Duration = Duration::from_millis(50);

/// For each table's oid, its columns, and a number that differs each time that the server describes them.
pub type Relations = HashMap<u32, (u64, Relation)>;

/// A replication connection that streams. It can be read by one run after another.
pub struct Stream {
    connection: Connection,
    /// The server process that sends it.
    pub process: u32,
    /// All transactions before this have been read.
    position: Lsn,
    /// The commit of the transaction that is being read.
    transaction: Option<Lsn>,
    /// A change that has been looked at, and not taken.
    unread: Option<Bytes>,
    relations: Relations,
    descriptions: u64,
}

impl Stream {
    pub fn start(settings: &Settings, slot: &NamedSlot, position: Lsn) -> Result<Self> {
        let mut connection = Connection::open(settings, Use::Replication)?;
        let process = connection.query_json("SELECT pg_backend_pid()")?;
        let name = identifier(&slot.0);
        let options = format!("proto_version '1', publication_names {}", literal(&name));
        connection.send(|out| {
            frontend::query(&format!("START_REPLICATION SLOT {name} LOGICAL {position} ({options})"), out)
        })?;
        connection.expect(b'W')?;
        Ok(Self {
            connection,
            process,
            position,
            transaction: None,
            unread: None,
            relations: Relations::new(),
            descriptions: 0,
        })
    }

    pub fn position(&self) -> Lsn {
        self.position
    }

    /// Gives `take` the changes of every transaction before `end`, and of no other.
    pub fn read_until(&mut self, end: Lsn, mut take: impl FnMut(&Relations, Change<'_>) -> Result<()>) -> Result<()> {
        while self.transaction.unwrap_or(self.position) < end {
            match self.next_message(ASK_AFTER)? {
                Some(message) => {
                    if let Some(change) = self.track(&message)? {
                        take(&self.relations, change)?;
                    }
                }
                None => self.report(None, true)?,
            }
        }
        self.report(None, false)
    }

    /// Whether a change is waiting. It stays in the stream, unless `discards`.
    pub fn look(&mut self, discards: bool) -> Result<bool> {
        let start = Instant::now();
        let mut has_change = false;
        while start.elapsed() < LONGEST_LOOK
            && let Some(message) = self.next_message(GLANCE)?
        {
            has_change |= self.track(&message)?.is_some();
            if has_change && !discards {
                self.unread = Some(message);
                break;
            }
        }
        Ok(has_change)
    }

    /// Lets the server forget all before `position`. Call it only once those changes are committed.
    pub fn confirm(&mut self, position: Lsn) -> Result<()> {
        self.report(Some(position), false)?;
        // A server that shuts down waits until the last report has caught up. See `report`.
        self.report(None, false)
    }

    fn next_message(&mut self, timeout: Duration) -> Result<Option<Bytes>> {
        if let Some(message) = self.unread.take() {
            return Ok(Some(message));
        }
        match self.connection.receive_within(Some(timeout))? {
            Some((b'd', message)) => Ok(Some(message)),
            Some(_) => Err(self.connection.lost(&io::ErrorKind::UnexpectedEof.into())),
            None => Ok(None),
        }
    }

    /// Notes what `message` says about the stream, and returns its change if it has one.
    fn track<'a>(&mut self, message: &'a [u8]) -> Result<Option<Change<'a>>> {
        let mut reader = Reader(message);
        match reader.u8()? {
            b'k' => {
                let (sent, _time, wants_reply) = (Lsn(reader.u64()?), reader.u64()?, reader.u8()? == 1);
                if self.transaction.is_none() {
                    self.position = self.position.max(sent);
                }
                return if wants_reply { self.report(None, false).map(|()| None) } else { Ok(None) };
            }
            b'w' => _ = reader.bytes(24)?,
            _ => return Err(malformed()),
        }
        match Message::parse(reader.0)? {
            Message::Change(change) => return Ok(Some(change)),
            Message::Begin(commit) => self.transaction = Some(commit),
            Message::Commit(end) => (self.transaction, self.position) = (None, end),
            Message::Relation(oid, relation) => {
                self.descriptions += 1;
                self.relations.insert(oid, (self.descriptions, relation));
            }
            Message::Other => {}
        }
        Ok(None)
    }

    /// Tells the server how far we have read. Only `committed` moves the slot. Without it, a server that is shutting
    /// down goes by what we have read, and does not wait for a run.
    fn report(&mut self, committed: Option<Lsn>, wants_reply: bool) -> Result<()> {
        let committed = committed.map_or(0, |position| position.0);
        let mut report = vec![b'r'];
        // The last number is our clock, which the server does not need.
        [self.position.0, committed, committed, 0].into_iter().for_each(|number| report.put_u64(number));
        report.push(wants_reply.into());
        self.connection.send(|out| frontend::CopyData::new(&report[..]).map(|data| data.write(out)))
    }
}
