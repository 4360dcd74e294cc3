use std::sync::Arc;

use arrow::{
    array::*,
    compute::cast,
    datatypes::{DataType, Field, Int32Type, IntervalMonthDayNano, TimeUnit, i256},
};

use super::{KeyColumn, Layout};
use crate::ZBatch;

fn one_column(array: ArrayRef) -> ZBatch {
    ZBatch::uniform(RecordBatch::try_from_iter_with_nullable([("x", array, true)]).unwrap(), 1)
}

/// Each array is strictly ascending and ends with a NULL.
pub(crate) fn ascending_samples() -> Vec<ArrayRef> {
    fn some<T: Copy>(values: &[T]) -> Vec<Option<T>> {
        values.iter().copied().map(Some).chain([None]).collect()
    }
    let edges = [i64::MIN, -(1 << 32), -257, -256, -255, -1, 0, 191, 192, 255, 256, 1 << 40, i64::MAX];
    let ints: ArrayRef = Arc::new(Int64Array::from(some(&edges)));
    let small: ArrayRef = Arc::new(Int32Array::from(some(&[-128, -1, 0, 127])));
    let text: ArrayRef = Arc::new(StringArray::from(some(&["", "\0", "\0a", "a", "a\0", "ab", "é", "\u{10FFFF}"])));
    let floats = [f64::NEG_INFINITY, -1.5, 0.0, 0.25, f64::INFINITY, f64::NAN];
    let floats: ArrayRef = Arc::new(Float64Array::from(some(&floats)));
    let wide = [i128::MIN, -(1 << 64), i128::from(i64::MIN) - 1, i64::MIN.into(), 0, 1 << 63, 1 << 64, i128::MAX];
    let lists = [vec![], vec![Some(1)], vec![Some(1), Some(0)], vec![Some(1), None], vec![Some(2)]];
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(lists.into_iter().map(Some).chain([None]));
    let intervals = [
        (i32::MIN, i32::MIN, i64::MIN),
        (-1, 5, 5),
        (0, -1, 0),
        (0, 0, -1),
        (0, 0, 1),
        (1, -9, -9),
        (i32::MAX, i32::MAX, i64::MAX),
    ];
    let intervals = intervals.map(|(months, days, nanos)| IntervalMonthDayNano::new(months, days, nanos));
    let field = Field::new("a", DataType::Int32, true);
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    maps.append(true).unwrap();
    maps.keys().append_value("k");
    maps.values().append_null();
    maps.append(true).unwrap();
    maps.append(false).unwrap();
    vec![
        cast(&ints, &DataType::Timestamp(TimeUnit::Microsecond, None)).unwrap(),
        cast(&small, &DataType::Int8).unwrap(),
        cast(&small, &DataType::Date32).unwrap(),
        cast(&text, &DataType::Utf8View).unwrap(),
        cast(&text, &DataType::Binary).unwrap(),
        cast(&floats, &DataType::Float32).unwrap(),
        Arc::new(BooleanArray::from(some(&[false, true]))),
        Arc::new(UInt32Array::from(some(&[0, u32::MAX]))),
        Arc::new(UInt64Array::from(some(&[0, 1 << 63, u64::MAX]))),
        Arc::new(Decimal128Array::from(some(&wide))),
        Arc::new(Decimal256Array::from(some(&[i256::MIN, i256::MINUS_ONE, i256::ZERO, i256::MAX]))),
        Arc::new(BinaryArray::from(some::<&[u8]>(&[b"", b"\0", b"\0\0", b"\0\x01", b"\x01", b"\xFF"]))),
        Arc::new(IntervalMonthDayNanoArray::from(some(&intervals))),
        Arc::new(StructArray::new(vec![field].into(), vec![small.clone()], small.nulls().cloned())),
        Arc::new(lists),
        Arc::new(maps.finish()),
        ints,
        text,
        floats,
    ]
}

#[test]
fn every_type_sorts_and_round_trips_in_every_direction() {
    for array in ascending_samples() {
        for (descending, nulls_first) in [(false, false), (false, true), (true, false), (true, true)] {
            let batch = one_column(array.clone());
            let key = KeyColumn { descending, nulls_first, ..KeyColumn::ascending(0) };
            let layout = Layout::new(batch.rows.schema(), &[key]).unwrap();
            let entries = layout.encode(&batch).unwrap();
            let keys = layout.encode_keys(&batch).unwrap();

            let null = array.len() - 1;
            let mut wanted: Vec<usize> = (0..null).collect();
            if descending {
                wanted.reverse();
            }
            wanted.insert(if nulls_first { 0 } else { null }, null);
            assert!(wanted.windows(2).all(|w| keys.get(w[0]) < keys.get(w[1])), "{key:?} misorders {array:?}");

            let mut decoder = layout.decoder();
            for (row, (entry, weight)) in entries.iter().enumerate() {
                assert_eq!(layout.key(entry), keys.get(row));
                decoder.push(entry, weight).unwrap();
            }
            assert_eq!(decoder.finish().unwrap().rows, batch.rows);
        }
    }
}

#[test]
fn zeros_share_a_key_but_keep_their_sign_and_all_nans_are_one() {
    let batch = one_column(Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, -f64::NAN])));
    let layout = Layout::keyed(batch.rows.schema(), &[0]).unwrap();
    let entries = layout.encode(&batch).unwrap();
    assert_eq!(layout.key(entries.get(0)), layout.key(entries.get(1)));
    assert_ne!(entries.get(0), entries.get(1));
    assert_eq!(entries.get(2), entries.get(3));
    assert_eq!(layout.describe_key(entries.get(1)), "x = -0.0");
}

#[test]
fn equal_intervals_share_a_key_but_keep_their_form() {
    let day = 86_400_000_000_000;
    let forms = [(0, 30, 0), (1, 0, 0), (0, 29, day), (2, -29, -day)];
    let forms = forms.map(|(months, days, nanos)| IntervalMonthDayNano::new(months, days, nanos));
    let batch = one_column(Arc::new(IntervalMonthDayNanoArray::from(forms.to_vec())));
    let layout = Layout::keyed(batch.rows.schema(), &[0]).unwrap();
    let exact = Layout::whole_row(batch.rows.schema()).unwrap().encode(&batch).unwrap();
    let mut decoder = layout.decoder();
    for (entry, weight) in layout.encode(&batch).unwrap().iter() {
        assert_eq!(layout.key(entry), exact.get(0));
        decoder.push(entry, weight).unwrap();
    }
    assert_eq!(decoder.finish().unwrap().rows, batch.rows);
}

/// Stored indexes hold these bytes. If this fails, raise `INDEX_FORMAT`.
#[test]
fn the_encoding_is_pinned() {
    let columns: [(&str, ArrayRef); 3] = [
        ("n", Arc::new(Int64Array::from(vec![-300]))),
        ("s", Arc::new(StringArray::from(vec!["ab"]))),
        ("x", Arc::new(Float64Array::from(vec![1.0]))),
    ];
    let batch = ZBatch::uniform(RecordBatch::try_from_iter(columns).unwrap(), 1);
    let entries = Layout::keyed(batch.rows.schema(), &[1]).unwrap().encode(&batch).unwrap();
    assert_eq!(entries.get(0), b"\x80bc\0\x1E\xFE\xD4\x80\xBF\xF0\0\0\0\0\0\0");
}

#[test]
fn text_of_any_length_comes_back_between_other_fields() {
    let texts = (0..3000).map(|row| (row % 7 > 0).then(|| "\0é".chars().cycle().take(row % 41).collect::<String>()));
    let numbers = (0..3000).map(|row: i64| -row.pow(row as u32 % 6));
    let (texts, numbers): (ArrayRef, ArrayRef) =
        (Arc::new(StringArray::from_iter(texts)), Arc::new(Int64Array::from_iter_values(numbers)));
    let rows = RecordBatch::try_from_iter([("a", texts.clone()), ("n", numbers), ("b", texts)]).unwrap();
    let batch = ZBatch::uniform(rows.slice(1, 2998), 1);
    for descending in [false, true] {
        let layout = Layout::new(rows.schema(), &[KeyColumn { descending, ..KeyColumn::ascending(0) }]).unwrap();
        let mut decoder = layout.decoder();
        layout.encode(&batch).unwrap().iter().for_each(|(entry, weight)| decoder.push(entry, weight).unwrap());
        assert_eq!(decoder.finish().unwrap().rows, batch.rows);
    }
}

#[test]
fn a_truncated_entry_is_an_error() {
    for array in ascending_samples() {
        let batch = one_column(array);
        let layout = Layout::whole_row(batch.rows.schema()).unwrap();
        for (entry, _) in layout.encode(&batch).unwrap().iter() {
            for len in 0..entry.len() {
                // The bytes of the next entry must not stand in for the missing ones.
                let mut decoder = layout.decoder();
                let pushed = [&entry[..len], entry].into_iter().try_for_each(|entry| decoder.push(entry, 1));
                assert!(pushed.and_then(|()| decoder.finish()).is_err());
            }
        }
    }
}

#[test]
fn a_value_has_one_hash_in_any_batch_and_other_values_have_others() {
    for array in ascending_samples() {
        let batch = one_column(array);
        let layout = Layout::whole_row(batch.rows.schema()).unwrap();
        let mut hashes = layout.key_hashes(&batch).unwrap();
        for (row, hash) in hashes.iter().enumerate() {
            assert_eq!(layout.key_hashes(&batch.slice(row..row + 1)).unwrap(), [*hash], "{batch:?}");
        }
        hashes.sort_unstable();
        hashes.dedup();
        assert_eq!(hashes.len(), batch.len(), "{batch:?}");
    }
}
