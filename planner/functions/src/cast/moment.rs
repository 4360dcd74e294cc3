//! Casts between dates and timestamps, and from those to times of day.

use arrow::{array::ArrayRef, datatypes::DataType};
use datafusion::error::Result;

use crate::{
    kernel::{
        Operands,
        rows::{Row, map_rows},
    },
    types::{
        DATE, TIME,
        calendar::{self, DAY, day_of, day_start},
        has_nanos,
    },
};

/// Casts dates or timestamps to `to`. A value that does not fit becomes NULL. As in DuckDB, nanoseconds are first
/// rounded to microseconds, unless `to` has them too.
pub(super) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    let is_date = *from == DATE;
    let is_nanos = has_nanos(from);
    let micros = |row: &Row| match row.int(0) {
        day if is_date => day_start(day),
        nanos if is_nanos => row.moment(0).map_or(nanos, |nanos| calendar::divide_rounded(nanos, 1000)),
        micros => micros,
    };
    let operands = Operands::single(array);
    match *to {
        DATE => map_rows(&operands, to, &|row| Ok(Some(day_of(micros(row))))),
        TIME => map_rows(&operands, to, &|row| Ok(calendar::finite(micros(row)).map(|moment| moment.rem_euclid(DAY)))),
        _ if has_nanos(to) && is_nanos => map_rows(&operands, to, &|row| Ok(Some(row.int(0)))),
        _ if has_nanos(to) => map_rows(&operands, to, &|row| Ok(calendar::to_nanos(micros(row), 0))),
        _ => map_rows(&operands, to, &|row| Ok(Some(micros(row)))),
    }
}
