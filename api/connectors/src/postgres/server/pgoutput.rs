//! The messages of the `pgoutput` plug-in, in version 1 of its protocol, with values as text.

use ripple_engine::Result;

use super::Lsn;
use crate::postgres::wire::{Reader, malformed};

pub enum Message<'a> {
    /// A transaction starts, whose commit record is at this position.
    Begin(Lsn),
    /// It ends, and so does its commit record at this position.
    Commit(Lsn),
    /// The rows of the table with this oid have these columns from now on.
    Relation(u32, Relation),
    Change(Change<'a>),
    Other,
}

/// The columns of a table's rows in the stream.
pub type Relation = Vec<RelationColumn>;

pub struct RelationColumn {
    pub name: String,
    /// Whether it is in the replica identity.
    pub is_key: bool,
    pub oid: u32,
    pub modifier: i32,
}

pub enum Change<'a> {
    /// An insert has no `old` and a delete no `new`. An update has `old` only if its replica identity changed, is
    /// stored out of line, or is the whole row.
    Row {
        relation: u32,
        old: Option<Vec<Value<'a>>>,
        new: Option<Vec<Value<'a>>>,
    },
    Truncate(Vec<u32>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    Text(&'a str),
    /// The log does not have it. It is a large value that an update did not change, or an old value outside the key.
    Absent,
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let reader = &mut Reader(bytes);
        Ok(match reader.u8()? {
            b'B' => Self::Begin(Lsn(reader.u64()?)),
            b'C' => {
                let _flags_and_start = reader.bytes(9)?;
                Self::Commit(Lsn(reader.u64()?))
            }
            b'R' => {
                let oid = reader.u32()?;
                let _schema_name_and_identity = (reader.name()?, reader.name()?, reader.u8()?);
                Self::Relation(oid, (0..reader.u16()?).map(|_| column(reader)).collect::<Result<_>>()?)
            }
            b'I' | b'U' | b'D' => {
                let relation = reader.u32()?;
                let (mut old, mut new) = (None, None);
                while !reader.0.is_empty() {
                    match reader.u8()? {
                        b'K' => old = Some(row(reader, Value::Absent)?),
                        b'O' => old = Some(row(reader, Value::Null)?),
                        b'N' => new = Some(row(reader, Value::Null)?),
                        _ => return Err(malformed()),
                    }
                }
                Self::Change(Change::Row { relation, old, new })
            }
            b'T' => {
                let (count, _options) = (reader.u32()?, reader.u8()?);
                Self::Change(Change::Truncate((0..count).map(|_| reader.u32()).collect::<Result<_>>()?))
            }
            _ => Self::Other,
        })
    }
}

fn column(reader: &mut Reader<'_>) -> Result<RelationColumn> {
    let is_key = reader.u8()? & 1 == 1;
    Ok(RelationColumn { is_key, name: reader.name()?.to_owned(), oid: reader.u32()?, modifier: reader.i32()? })
}

/// Reads a row, in which a NULL means `null`.
fn row<'a>(reader: &mut Reader<'a>, null: Value<'a>) -> Result<Vec<Value<'a>>> {
    let count = reader.u16()?;
    let mut values = Vec::with_capacity(count.into());
    for _ in 0..count {
        values.push(match reader.u8()? {
            b'n' => null,
            b'u' => Value::Absent,
            b't' => Value::Text(reader.value()?.ok_or_else(malformed)?),
            _ => return Err(malformed()),
        });
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";

    #[test]
    fn an_update_of_the_key_has_both_rows() {
        let Ok(Message::Change(Change::Row { relation: 7, old, new })) = Message::parse(UPDATE) else { panic!() };
        assert_eq!(old.unwrap(), [Value::Text("1"), Value::Absent]);
        assert_eq!(new.unwrap(), [Value::Text("2"), Value::Absent]);
    }

    #[test]
    fn a_message_that_ends_inside_a_row_is_an_error() {
        let whole: Vec<_> = (0..UPDATE.len()).filter(|end| Message::parse(&UPDATE[..*end]).is_ok()).collect();
        assert_eq!(whole, [5, 15]);
    }
}
