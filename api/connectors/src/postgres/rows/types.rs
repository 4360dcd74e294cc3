//! Chooses the type that stores each of PostgreSQL's.

use std::sync::Arc;

use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION as MAX_DIGITS, DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit,
};
use ripple_engine::{
    Error, ErrorKind, Result,
    internal::{common_type, did_you_mean, same},
};

use crate::postgres::server::{Column, Described};

const NUMERIC: u32 = 1700;
/// A `numeric` with no declared scale has at least this many decimal places, so that most never need more.
const DEFAULT_PLACES: u32 = 6;

/// The columns of a followed table, as they are stored.
#[derive(Clone)]
pub struct Columns {
    /// The table's name in PostgreSQL.
    pub source: String,
    pub schema: SchemaRef,
    /// The positions of the key's columns.
    pub key: Vec<usize>,
    /// For each column, whether the user chose its type. Only then may a value be rounded.
    pub is_chosen: Vec<bool>,
}

impl Columns {
    /// The columns for `table`, with the types in `chosen`. `places` gives the decimal places that the values of a
    /// `numeric` need, where its type does not say. A column never has fewer places than in `stored`.
    pub fn new(
        table: &Described,
        chosen: &[(String, DataType)],
        stored: Option<&Schema>,
        mut places: impl FnMut(&Column) -> Result<u32>,
    ) -> Result<Self> {
        let columns = &table.shape.columns;
        if let Some((name, _)) = chosen.iter().find(|(name, _)| !columns.iter().any(|column| same(&column.name, name)))
        {
            let nearest = did_you_mean(name, columns.iter().map(|column| column.name.as_str()));
            return Err(Error::new(
                ErrorKind::Build,
                format!("`types` names `{name}`, which {} lacks{nearest}", table.name),
            ));
        }
        let choice =
            |column: &Column| chosen.iter().find(|(name, _)| same(name, &column.name)).map(|(_, chosen)| chosen);
        let mut fields = Vec::new();
        for column in columns {
            let in_lists = |item| (0..column.depth).fold(item, |item, _| DataType::new_list(item, true));
            let data_type = match (choice(column), fixed_type(column)) {
                (Some(DataType::Utf8), _) => DataType::Utf8,
                (Some(chosen), _) => in_lists(chosen.clone()),
                (None, Some(fixed)) => in_lists(fixed),
                (None, None) => {
                    let stored = stored.and_then(|stored| stored.field_with_name(&column.name).ok());
                    let least = stored.and_then(|field| scale_of(field.data_type())).unwrap_or(0);
                    let usual = declared_digits(column)
                        .map_or(DEFAULT_PLACES, |(_, scale)| DEFAULT_PLACES.min(scale.max(0) as u32));
                    in_lists(DataType::Decimal128(
                        MAX_DIGITS,
                        places(column)?.max(least).max(usual).min(MAX_DIGITS.into()) as i8,
                    ))
                }
            };
            fields.push(Field::new(&column.name, data_type, true));
        }
        let key = table.shape.key.iter().filter_map(|name| columns.iter().position(|column| column.name == *name));
        Ok(Self {
            source: table.name.clone(),
            schema: Arc::new(Schema::new(fields)),
            key: key.collect(),
            is_chosen: columns.iter().map(|column| choice(column).is_some()).collect(),
        })
    }

    /// Whether these are the columns of `stored`, and perhaps more after them.
    pub fn extend(&self, stored: &Schema) -> bool {
        self.schema.fields().starts_with(stored.fields())
    }

    /// As [`extend`](Self::extend), but a type may also have grown, so that it still holds the stored values.
    pub fn grow_from(&self, stored: &Schema) -> bool {
        let grows = |(new, old): (&Arc<Field>, &Arc<Field>)| {
            let (wider, narrower) = (new.data_type(), old.data_type());
            let holds_all = !wider.is_floating() && common_type(narrower, wider).as_ref() == Some(wider);
            new.name() == old.name() && (wider == narrower || holds_all)
        };
        self.schema.fields().len() >= stored.fields().len()
            && self.schema.fields().iter().zip(stored.fields()).all(grows)
    }
}

/// The type for the values of `column`, or for its items. `None` for a `numeric` that can be larger than any DECIMAL.
fn fixed_type(column: &Column) -> Option<DataType> {
    Some(match column.base {
        16 => DataType::Boolean,
        17 => DataType::Binary,
        20 => DataType::Int64,
        21 => DataType::Int16,
        23 => DataType::Int32,
        26 => DataType::UInt32,
        700 => DataType::Float32,
        701 => DataType::Float64,
        1082 => DataType::Date32,
        1083 => DataType::Time64(TimeUnit::Microsecond),
        1114 => DataType::Timestamp(TimeUnit::Microsecond, None),
        1184 => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        1186 => DataType::Interval(IntervalUnit::MonthDayNano),
        2950 => DataType::FixedSizeBinary(16),
        NUMERIC => {
            // The scale may be negative, or larger than the precision.
            let (precision, scale) = declared_digits(column)?;
            let digits =
                u8::try_from((precision - scale.min(0)).max(scale)).ok().filter(|digits| *digits <= MAX_DIGITS)?;
            DataType::Decimal128(digits, scale.max(0) as i8)
        }
        _ => DataType::Utf8,
    })
}

/// The precision and scale of a `numeric`. Its modifier is 4 more than the two, in 16 bits and 11 signed bits.
fn declared_digits(column: &Column) -> Option<(i32, i32)> {
    let bits = column.base_modifier - 4;
    (bits >= 0).then_some((bits >> 16, ((bits & 0x7ff) ^ 0x400) - 0x400))
}

fn scale_of(data_type: &DataType) -> Option<u32> {
    match data_type {
        DataType::List(item) => scale_of(item.data_type()),
        DataType::Decimal128(_, scale) => u32::try_from(*scale).ok(),
        _ => None,
    }
}
