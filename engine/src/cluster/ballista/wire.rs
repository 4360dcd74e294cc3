//! What passes between tasks: rows, receipts and errors.
//!
//! Rows travel as entries, cut after the key, so keys that an operator holds equal hash alike whatever their type. A
//! receipt travels among them, as a row of weight 0, and is passed on until it reaches the client. After it loses an
//! executor, Ballista may give a task's output to the next stage twice, so the client checks that the receipts [add up](adds_up).

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, LargeBinaryArray, RecordBatch, UInt16Array},
    datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt16Type},
};
use datafusion::error::DataFusionError;
use ripple_planner::circuit::NodeId;
use ripple_storage::{
    index::Index,
    manifest::DataFile,
    row::{Entries, Layout},
};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

pub const KEY: &str = "key";

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields = [
        (KEY, DataType::LargeBinary),
        ("rest", DataType::LargeBinary),
        ("weight", DataType::Int64),
        ("part", DataType::UInt16),
    ];
    Arc::new(Schema::new(Vec::from(fields.map(|(name, data_type)| Field::new(name, data_type, false)))))
});

/// What one task wrote.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The node whose state `indexes` are.
    pub node: NodeId,
    pub indexes: BTreeMap<String, Index>,
    /// Its rows of the result as Parquet, and in the table's order.
    pub data: Vec<DataFile>,
    pub sorted: Index,
    /// Every file that those name.
    pub files: Vec<String>,
    pub bytes_read: u64,
    /// The entries that it sent, less those that it received.
    pub balance: i64,
}

/// Whether each of so many `tasks` is heard of once, and as many entries were received as sent.
pub fn adds_up(receipts: &[Receipt], tasks: usize) -> bool {
    receipts.len() == tasks && receipts.iter().map(|receipt| receipt.balance).sum::<i64>() == 0
}

fn batch<'a>(part: u16, rows: impl Iterator<Item = (&'a [u8], &'a [u8], i64)>) -> Result<RecordBatch> {
    let (keys, rests, weights): (Vec<_>, Vec<_>, Vec<_>) = rows.collect();
    let bytes = |values: Vec<&[u8]>| Arc::new(LargeBinaryArray::from_vec(values)) as ArrayRef;
    let parts = UInt16Array::from_value(part, weights.len());
    let weights = Int64Array::from(weights);
    Ok(RecordBatch::try_new(SCHEMA.clone(), vec![bytes(keys), bytes(rests), Arc::new(weights), Arc::new(parts)])?)
}

/// `entries`, which are rows or that `part` of a digest.
pub fn pack_entries(layout: &Layout, part: usize, entries: &Entries) -> Result<RecordBatch> {
    let rows = entries.iter().filter(|(_, weight)| *weight != 0).map(|(entry, weight)| {
        let key = layout.key(entry);
        (key, &entry[key.len()..], weight)
    });
    batch(part.try_into().map_err(unreadable_message)?, rows)
}

pub fn pack_receipts(receipts: &[Receipt]) -> Result<RecordBatch> {
    let texts: Vec<Vec<u8>> =
        receipts.iter().map(serde_json::to_vec).collect::<Result<_, _>>().map_err(unreadable_message)?;
    batch(0, texts.iter().map(|text| (&[][..], &text[..], 0)))
}

/// The entries of each part, and the receipts.
pub fn unpack(batch: &RecordBatch) -> Result<(Vec<Entries>, Vec<Receipt>)> {
    if batch.schema().fields() != SCHEMA.fields() {
        return Err(unreadable_message(batch.schema()));
    }
    let keys = batch.column(0).as_binary::<i64>();
    let rests = batch.column(1).as_binary::<i64>();
    let weights = batch.column(2).as_primitive::<Int64Type>();
    let parts = batch.column(3).as_primitive::<UInt16Type>();
    let mut entries = Vec::new();
    let mut receipts = Vec::new();
    for (row, (weight, part)) in weights.values().iter().zip(parts.values()).enumerate() {
        if *weight == 0 {
            receipts.push(serde_json::from_slice(rests.value(row)).map_err(unreadable_message)?);
            continue;
        }
        entries.resize_with(entries.len().max(usize::from(*part) + 1), Entries::default);
        entries[usize::from(*part)].push_with(*weight, |entry| {
            entry.extend_from_slice(keys.value(row));
            entry.extend_from_slice(rests.value(row));
        });
    }
    Ok((entries, receipts))
}

fn unreadable_message(what: impl std::fmt::Display) -> Error {
    let advice = "run the very same build on every machine";
    Error::new(ErrorKind::Storage, format!("cannot read a message from the cluster ({what}); {advice}"))
}

/// Ballista passes an error on as text, quoted several times over. Hexadecimal digits after this survive that.
const MARK: &str = "ripple-error-";

pub fn pack_error(error: &Error) -> DataFusionError {
    let text = serde_json::to_vec(&(error.kind(), error.to_string())).unwrap_or_default();
    DataFusionError::Execution(format!("{MARK}{}", hex::encode(text)))
}

/// The error of ours that `error` quotes, if it does.
pub fn unpack_error(error: &DataFusionError) -> Option<Error> {
    let text = error.to_string();
    let digits = text.split_once(MARK)?.1.split(|c: char| !c.is_ascii_hexdigit()).next()?;
    let (kind, message): (ErrorKind, String) = serde_json::from_slice(&hex::decode(digits).ok()?).ok()?;
    Some(Error::new(kind, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_or_a_receipt_delivered_twice_do_not_add_up() {
        let check = |balances: &[i64]| {
            adds_up(&Vec::from_iter(balances.iter().map(|&balance| Receipt { balance, ..Receipt::default() })), 3)
        };
        assert!(check(&[5, -2, -3]));
        assert!(!check(&[5, -2, -6]) && !check(&[5, -2, 0]) && !check(&[5, 5, -4, -6]));
    }
}
