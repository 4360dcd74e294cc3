//! How a table's columns grow to take new rows, without changing a stored value.

use arrow::datatypes::{DataType, Schema};

use super::{Column, ColumnType, check_width, columns_of, matching_field, position, types::MAX_PRECISION};
use crate::{Error, Result};

/// The advice that ends the error for rows that do not fit their table.
pub(crate) const REPLACE_ADVICE: &str =
    "mend the rows, or replace the table's schema (`--replace-schema`, `replace_schema`)";

/// Tells whether every stored value of a column, in the history too, can be read exactly as the given type.
type StoredValuesFit<'a> = &'a dyn Fn(ColumnType) -> Result<bool>;

/// A table's columns once it has taken rows of `incoming`. New columns are added, and types grow.
///
/// A type that cannot grow stays as it is, and then each new value that it cannot hold is refused when it is written.
pub(crate) fn evolve(
    table: &str,
    stored: &[Column],
    incoming: &Schema,
    fits: &dyn Fn(Column) -> Result<bool>,
) -> Result<Vec<Column>> {
    let offered = columns_of(incoming)?;
    let mut columns = Vec::with_capacity(offered.len());
    let mut is_new = vec![true; offered.len()];
    for Column { name, column_type: old } in stored {
        let lacking = || Error::Schema(format!("the rows lack column `{name}` of `{table}`; {REPLACE_ADVICE}"));
        let at = position(incoming, name).ok_or_else(lacking)?;
        is_new[at] = false;
        let column = |column_type| Column { name: name.clone(), column_type };
        columns.push(column(grow(old, &offered[at].column_type, &|wanted| fits(column(wanted)))?));
    }
    columns.extend(offered.into_iter().zip(is_new).filter_map(|(column, is_new)| is_new.then_some(column)));
    check_width(columns.len())?;
    Ok(columns)
}

/// The type that a table would have after rows of `one` and then rows of `other`, if the two types mix.
///
/// A few pairs mix only for some values, as BIGINT and DOUBLE do. [`cast_exactly`](super::cast_exactly) checks those.
pub fn common_type(one: &DataType, other: &DataType) -> Option<DataType> {
    let one = ColumnType::of(one).ok()?;
    let other = ColumnType::of(other).ok()?;
    Some(one.common(&other)?.data_type())
}

/// The type for the stored values of type `old` and new ones of type `new`.
fn grow(old: &ColumnType, new: &ColumnType, fits: StoredValuesFit) -> Result<ColumnType> {
    use ColumnType as C;
    Ok(match (old, new) {
        (C::List(old), C::List(new)) => C::List(grow(old, new, &|item| fits(C::List(item.into())))?.into()),
        (C::Map(old_key, old_value), C::Map(new_key, new_value)) => {
            let key = grow(old_key, new_key, &|key| match key {
                // A key is never NULL.
                C::Null => Ok(false),
                key => fits(C::Map(key.into(), old_value.clone())),
            })?;
            let value = grow(old_value, new_value, &|value| fits(C::Map(old_key.clone(), value.into())))?;
            C::Map(key.into(), value.into())
        }
        (C::Struct(old), C::Struct(new)) => C::Struct(unite_fields(old, new, |field, new| {
            let alone = |column_type| C::Struct(vec![Column { name: field.name.clone(), column_type }]);
            grow(&field.column_type, new, &|wanted| fits(alone(wanted)))
        })?),
        _ => match old.common(new) {
            Some(common) if old.widens_to(&common) || fits(common.clone())? => common,
            _ if fits(C::Null)? => new.clone(),
            _ => old.clone(),
        },
    })
}

/// The fields of `old`, then those that only `new` has. `unite` gives the type of a field that both have.
fn unite_fields<E>(
    old: &[Column],
    new: &[Column],
    unite: impl Fn(&Column, &ColumnType) -> Result<ColumnType, E>,
) -> Result<Vec<Column>, E> {
    let old_names: Vec<&str> = old.iter().map(|field| field.name.as_str()).collect();
    let new_names: Vec<&str> = new.iter().map(|field| field.name.as_str()).collect();
    let mut fields = old.to_vec();
    let mut is_new = vec![true; new.len()];
    for field in &mut fields {
        if let Some(at) = matching_field(&field.name, &old_names, &new_names) {
            is_new[at] = false;
            field.column_type = unite(field, &new[at].column_type)?;
        }
    }
    fields.extend(new.iter().zip(is_new).filter(|(_, is_new)| *is_new).map(|(field, _)| field.clone()));
    Ok(fields)
}

impl ColumnType {
    /// Whether `wider` holds every value of this type exactly.
    pub fn widens_to(&self, wider: &Self) -> bool {
        let holds = |low: i128, high: i128| self.range().is_some_and(|(min, max)| low <= min && max <= high);
        match (self, wider) {
            _ if self == wider => true,
            (Self::Null, _) | (Self::Float, Self::Double) => true,
            (Self::Decimal(digits, scale), Self::Decimal(more_digits, more_scale)) => {
                scale <= more_scale && digits.saturating_sub(*scale) <= more_digits.saturating_sub(*more_scale)
            }
            (_, Self::Decimal(digits, scale)) => {
                let bound = 10i128.saturating_pow(digits.saturating_sub(*scale).into()) - 1;
                holds(-bound, bound)
            }
            (_, Self::Float) => holds(-(1 << 24), 1 << 24),
            (_, Self::Double) => holds(-(1 << 53), 1 << 53),
            (Self::List(item), Self::List(wider)) => item.widens_to(wider),
            (Self::Map(key, value), Self::Map(wider_key, wider)) => key.widens_to(wider_key) && value.widens_to(wider),
            (Self::Struct(fields), Self::Struct(wider)) => fields.iter().all(|field| {
                wider.iter().any(|other| field.name == other.name && field.column_type.widens_to(&other.column_type))
            }),
            _ => wider.range().is_some_and(|(low, high)| holds(low, high)),
        }
    }

    /// The narrowest type for values of both types. It may not hold all of them, as DOUBLE does not hold the largest
    /// BIGINTs.
    fn common(&self, other: &Self) -> Option<Self> {
        use ColumnType as C;
        let either = |test: fn(&Self) -> bool| test(self) || test(other);
        Some(match (self, other) {
            _ if other.widens_to(self) => self.clone(),
            (C::List(one), C::List(other)) => C::List(one.common(other)?.into()),
            (C::Map(key, value), C::Map(other_key, other_value)) => {
                C::Map(key.common(other_key)?.into(), value.common(other_value)?.into())
            }
            (C::Struct(one), C::Struct(other)) => {
                C::Struct(unite_fields(one, other, |field, new| field.column_type.common(new).ok_or(())).ok()?)
            }
            _ if self.widens_to(other) => other.clone(),
            (C::Date, moment @ (C::Timestamp | C::Timestamptz | C::TimestampNs | C::TimestamptzNs))
            | (moment @ (C::Timestamp | C::Timestamptz | C::TimestampNs | C::TimestamptzNs), C::Date) => moment.clone(),
            (C::Timestamp, C::TimestampNs) | (C::TimestampNs, C::Timestamp) => C::TimestampNs,
            (C::Timestamptz, C::TimestamptzNs) | (C::TimestamptzNs, C::Timestamptz) => C::TimestamptzNs,
            _ if either(|side| !side.data_type().is_numeric()) => return None,
            _ if either(|side| side.data_type().is_floating()) => C::Double,
            _ => {
                let holds_both = |wide: &Self| self.widens_to(wide) && other.widens_to(wide);
                let integer = [C::Smallint, C::Integer, C::Bigint].into_iter().find(holds_both);
                let (whole, scale) = self.digits()?;
                let (other_whole, other_scale) = other.digits()?;
                let scale = scale.max(other_scale);
                integer.unwrap_or(C::Decimal((whole.max(other_whole) + scale).min(MAX_PRECISION), scale))
            }
        })
    }

    /// The digits that an integer or decimal type needs before the point, and after it.
    fn digits(&self) -> Option<(u8, u8)> {
        match self {
            Self::Decimal(digits, scale) => Some((digits.saturating_sub(*scale), *scale)),
            _ => Some((self.range()?.1.ilog10() as u8 + 1, 0)),
        }
    }

    /// The least and greatest values of an integer type.
    fn range(&self) -> Option<(i128, i128)> {
        let data_type = self.data_type();
        let bits = 8 * data_type.primitive_width().filter(|_| data_type.is_integer())?;
        let low = if data_type.is_signed_integer() { -(1 << (bits - 1)) } else { 0 };
        Some((low, low + (1 << bits) - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::ColumnType::*;

    #[test]
    fn only_lossless_changes_are_widenings() {
        let lossless =
            [(Integer, Bigint), (Uinteger, Bigint), (Integer, Double), (Bigint, Decimal(19, 0)), (Float, Double)];
        let lossy =
            [(Integer, Ubigint), (Bigint, Double), (Integer, Float), (Bigint, Decimal(20, 2)), (Integer, Varchar)];
        for (narrow, wide) in lossless.into_iter().chain([(Decimal(10, 2), Decimal(12, 4)), (Null, Uuid)]) {
            assert!(narrow.widens_to(&wide) && !wide.widens_to(&narrow), "{narrow} to {wide}");
        }
        for (a, b) in lossy.into_iter().chain([(Decimal(10, 2), Decimal(10, 4)), (Timestamp, Timestamptz)]) {
            assert!(!a.widens_to(&b) && !b.widens_to(&a), "{a} to {b}");
        }
    }

    #[test]
    fn the_common_type_does_not_depend_on_the_order() {
        let cases = [
            (Bigint, Double, Some(Double)),
            (Integer, Uinteger, Some(Bigint)),
            (Bigint, Ubigint, Some(Decimal(20, 0))),
            (Bigint, Decimal(10, 2), Some(Decimal(21, 2))),
            (Decimal(10, 2), Decimal(6, 4), Some(Decimal(12, 4))),
            (Decimal(38, 1), Decimal(38, 3), Some(Decimal(38, 3))),
            (Date, TimestampNs, Some(TimestampNs)),
            (List(Null.into()), List(Uuid.into()), Some(List(Uuid.into()))),
            (Timestamp, Timestamptz, None),
            (Blob, Uuid, None),
            (Bigint, Varchar, None),
        ];
        for (one, other, common) in cases {
            assert_eq!((one.common(&other), other.common(&one)), (common.clone(), common), "{one} and {other}");
        }
    }
}
