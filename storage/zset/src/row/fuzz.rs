//! Decoding a damaged entry may give an error or another valid row, but it must never panic.

use std::panic::AssertUnwindSafe;

use arrow::array::{Array, ArrayRef, RecordBatch};
use bolero::{check, generator::*};

use super::{KeyColumn, Layout, tests::ascending_samples};
use crate::{ZBatch, damage::damage};

/// Encodes a row of `width` columns from `samples`, damages it `edits` times, and decodes it.
fn decode_damaged_row(samples: &AssertUnwindSafe<Vec<ArrayRef>>, width: usize, edits: usize) {
    let columns = (0..width).map(|number| {
        let values = samples.pick();
        (number.to_string(), values.slice((0..values.len()).any(), 1), true)
    });
    let batch = ZBatch::uniform(RecordBatch::try_from_iter_with_nullable(columns).unwrap(), 1);
    let key = KeyColumn { descending: any(), ..KeyColumn::ascending(0) };
    let layout = Layout::new(batch.rows.schema(), &[key]).unwrap();
    let mut entry = layout.encode(&batch).unwrap().get(0).to_vec();
    (0..edits).for_each(|_| damage(&mut entry));

    assert!(entry.starts_with(layout.key(&entry)));
    let _ = (layout.is_null(&entry, 0), layout.describe_row(&entry));
    let mut decoder = layout.decoder();
    if let Ok(decoded) = decoder.push(&entry, 1).and_then(|()| decoder.finish()) {
        decoded.rows.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        assert_eq!(layout.encode(&decoded).unwrap().len(), 1);
    }
}

#[test]
fn every_single_edit_to_an_entry_gives_an_error_or_a_valid_row() {
    let samples = AssertUnwindSafe(ascending_samples());
    check!().exhaustive().run(|| decode_damaged_row(&samples, 1, 1));
}

#[test]
#[ignore = "its cases are random; see CONTRIBUTING.md"]
fn fuzz_entries() {
    let samples = AssertUnwindSafe(ascending_samples());
    check!().run(|| decode_damaged_row(&samples, (1..4usize).any(), (1..6usize).any()));
}
