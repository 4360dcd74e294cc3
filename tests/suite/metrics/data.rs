//! The rows that the metrics' tests feed in, and the values that they read back.

use std::{cmp::Ordering, sync::Arc};

use rand::{Rng, rngs::StdRng, seq::IndexedRandom};
use ripple_engine::arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray,
    },
    compute::cast,
    datatypes::{DataType, Decimal128Type, Float64Type, Int64Type},
};

/// One value. Floats are their bits, so equality is exact.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Null,
    Bool(bool),
    Int(i64),
    Decimal(i128, u32),
    Float(u64),
    Text(String),
}

impl Cell {
    pub fn float(value: f64) -> Self {
        Self::Float(if value.is_nan() { f64::NAN } else { value }.to_bits())
    }

    /// The value in `row` of `array`.
    pub fn at(array: &dyn Array, row: usize) -> Self {
        let as_type = |data_type| cast(&array.slice(row, 1), &data_type).unwrap();
        match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Boolean => Self::Bool(array.as_boolean().value(row)),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row).to_bits()),
            DataType::Decimal128(_, scale) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().value(row), *scale as u32)
            }
            other if other.is_integer() => Self::Int(as_type(DataType::Int64).as_primitive::<Int64Type>().value(0)),
            _ => Self::text(as_type(DataType::Utf8).as_string::<i32>().value(0)),
        }
    }

    pub fn text(value: &str) -> Self {
        Self::Text(value.to_owned())
    }

    /// The value as a group key, in which -0.0 becomes 0.0.
    pub fn key(&self) -> Self {
        if let Self::Float(bits) = self { Self::float(f64::from_bits(*bits) + 0.0) } else { self.clone() }
    }

    /// Ascending, with NULLs last.
    pub fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => f64::from_bits(*a).total_cmp(&f64::from_bits(*b)),
            _ => (*self == Self::Null, self).cmp(&(*other == Self::Null, other)),
        }
    }
}

/// A row of the source table, keyed by `id`.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub id: i64,
    pub g: Option<f64>,
    pub t: Option<i64>,
    pub n: Option<i64>,
    /// Of wildly different sizes, and sometimes not finite.
    pub x: Option<f64>,
    /// Of ordinary size.
    pub y: Option<f64>,
    /// In hundredths.
    pub d: Option<i128>,
    pub ok: Option<bool>,
    pub s: Option<String>,
}

impl Reading {
    /// Few groups and few values, so that ties, repeats and cancellations are common.
    pub fn random(id: i64, rng: &mut StdRng) -> Self {
        /// Usually `usual`, but one of `rare` with probability `share`, and sometimes NULL.
        fn sometimes<T: Clone>(rng: &mut StdRng, share: f64, rare: &[T], usual: T) -> Option<T> {
            let value = if rng.random_bool(share) { rare.choose(rng).unwrap().clone() } else { usual };
            rng.random_bool(0.85).then_some(value)
        }
        let small = rng.random_range(-3..4i64);
        let unit = rng.random::<f64>();
        let spread = (unit - 0.5) * 10f64.powi(*[-25, 0, 0, 16, 25].choose(rng).unwrap());
        let group = rng.random_range(1..5);
        let time = rng.random_range(0..9);
        let hundredths = rng.random_range(-50..300);
        let word = ["", "a", "ab", "é"].choose(rng).unwrap().to_string();
        Self {
            id,
            g: sometimes(rng, 0.3, &[0.0, -0.0, f64::NAN, -f64::NAN], f64::from(group)),
            t: sometimes(rng, 0.0, &[], time),
            n: sometimes(rng, 0.1, &[i64::MAX, i64::MIN], small),
            x: sometimes(rng, 0.12, &[0.0, -0.0, 1e25, -1e25, f64::INFINITY, f64::NEG_INFINITY, f64::NAN], spread),
            y: sometimes(rng, 0.3, &[1.0, -1.0, 0.1], unit * 4.0 - 1.0),
            d: sometimes(rng, 0.05, &[10i128.pow(17) + 1], hundredths),
            ok: sometimes(rng, 0.0, &[], unit < 0.7),
            s: sometimes(rng, 0.0, &[], word),
        }
    }

    pub fn cell(&self, column: &str) -> Cell {
        let cell = match column {
            "id" => Some(Cell::Int(self.id)),
            "g" => self.g.map(Cell::float),
            "t" => self.t.map(Cell::Int),
            "n" => self.n.map(Cell::Int),
            "x" => self.x.map(Cell::float),
            "y" => self.y.map(Cell::float),
            "d" => self.d.map(|d| Cell::Decimal(d, 2)),
            "ok" => self.ok.map(Cell::Bool),
            "s" => self.s.clone().map(Cell::Text),
            _ => panic!("no column {column}"),
        };
        cell.unwrap_or(Cell::Null)
    }

    /// The running sum of a column before its first value.
    pub fn zero_sum(column: &str) -> Cell {
        match column {
            "x" | "y" => Cell::float(0.0),
            _ => Cell::Decimal(0, if column == "d" { 2 } else { 0 }),
        }
    }
}

pub fn batch<'a>(rows: impl IntoIterator<Item = &'a Reading>) -> RecordBatch {
    let rows: Vec<_> = rows.into_iter().collect();
    let integers = |get: fn(&Reading) -> Option<i64>| Arc::new(Int64Array::from_iter(rows.iter().copied().map(get)));
    let floats = |get: fn(&Reading) -> Option<f64>| Arc::new(Float64Array::from_iter(rows.iter().copied().map(get)));
    let decimals = Decimal128Array::from_iter(rows.iter().map(|row| row.d)).with_precision_and_scale(20, 2).unwrap();
    let columns: [(_, ArrayRef); 9] = [
        ("id", integers(|row| Some(row.id))),
        ("g", floats(|row| row.g)),
        ("t", integers(|row| row.t)),
        ("n", integers(|row| row.n)),
        ("x", floats(|row| row.x)),
        ("y", floats(|row| row.y)),
        ("d", Arc::new(decimals)),
        ("ok", Arc::new(BooleanArray::from_iter(rows.iter().map(|row| row.ok)))),
        ("s", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.s.as_deref())))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

/// The rows of some batches, sorted.
pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<Cell>> {
    let row = |batch: &RecordBatch, row| batch.columns().iter().map(|column| Cell::at(column, row)).collect();
    let mut rows: Vec<_> = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |i| row(batch, i))).collect();
    rows.sort();
    rows
}
