//! The messages between tasks: rows, receipts and errors.
//!
//! A row is sent as an encoded entry, split into its key and the rest. Equal keys have equal bytes, so Ballista hashes
//! them to the same task whatever their type. A receipt is sent as a row of weight 0, and each task forwards it until
//! it reaches the client. After losing an executor, Ballista may deliver a task's output twice, so the client checks
//! the receipts with [`adds_up`].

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

/// The name of the column that Ballista partitions by.
pub const KEY: &str = "key";

/// The schema of every batch that passes between tasks.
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
    /// The node that `indexes` belong to.
    pub node: NodeId,
    pub indexes: BTreeMap<String, Index>,
    /// The task's rows of the result as Parquet files. `sorted` holds the same rows as an index.
    pub data: Vec<DataFile>,
    pub sorted: Index,
    /// All files that the fields above refer to.
    pub files: Vec<String>,
    pub bytes_read: u64,
    /// The number of entries that the task sent minus the number that it received.
    pub balance: i64,
}

/// Whether there is exactly one receipt for each of the `tasks`, and as many entries were received as were sent.
pub fn adds_up(receipts: &[Receipt], tasks: usize) -> bool {
    receipts.len() == tasks && receipts.iter().map(|receipt| receipt.balance).sum::<i64>() == 0
}

/// Builds a batch of [`SCHEMA`] from the key, the rest and the weight of each row.
fn batch<'a>(part: u16, rows: impl Iterator<Item = (&'a [u8], &'a [u8], i64)>) -> Result<RecordBatch> {
    let (keys, rests, weights): (Vec<_>, Vec<_>, Vec<_>) = rows.collect();
    let bytes = |values: Vec<&[u8]>| Arc::new(LargeBinaryArray::from_vec(values)) as ArrayRef;
    let parts = UInt16Array::from_value(part, weights.len());
    let weights = Int64Array::from(weights);
    Ok(RecordBatch::try_new(SCHEMA.clone(), vec![bytes(keys), bytes(rests), Arc::new(weights), Arc::new(parts)])?)
}

/// Packs `entries` for sending, keyed by their first `split_columns` columns.
/// `part` is 0 for plain rows, or says which part of a digest they are.
pub fn pack_entries(layout: &Layout, split_columns: usize, part: usize, entries: &Entries) -> Result<RecordBatch> {
    let rows = entries.iter().filter(|(_, weight)| *weight != 0).map(|(entry, weight)| {
        let key = layout.prefix(entry, split_columns);
        (key, &entry[key.len()..], weight)
    });
    batch(part.try_into().map_err(unreadable_message)?, rows)
}

/// Packs each receipt as JSON in a row of weight 0.
pub fn pack_receipts(receipts: &[Receipt]) -> Result<RecordBatch> {
    let texts: Vec<Vec<u8>> =
        receipts.iter().map(serde_json::to_vec).collect::<Result<_, _>>().map_err(unreadable_message)?;
    batch(0, texts.iter().map(|text| (&[][..], &text[..], 0)))
}

/// Splits a received batch into the entries of each part, and the receipts.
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

/// Marks one of our errors inside Ballista's error text. Ballista quotes that text several times, so ours is sent in
/// hexadecimal, which quoting does not change.
const MARK: &str = "ripple-error-";

/// Encodes `error` so that [`unpack_error`] can recover it on the client.
pub fn pack_error(error: &Error) -> DataFusionError {
    let text = serde_json::to_vec(&(error.kind(), error.to_string())).unwrap_or_default();
    DataFusionError::Execution(format!("{MARK}{}", hex::encode(text)))
}

/// Recovers the error that [`pack_error`] encoded, if `error` contains one.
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
