//! A window's frame. One whose offsets are constants takes DataFusion's form. For any other, each row's bounds are
//! computed.

use arrow::{compute::SortOptions, datatypes::DataType};
use datafusion::{
    common::ScalarValue,
    logical_expr::{Operator, WindowFrame, WindowFrameBound as Bound, WindowFrameUnits as Units},
};
use sqlparser::ast::{self, WindowFrameBound as SqlBound, WindowFrameUnits as SqlUnits};

use super::{Binder, Context, over::Over};
use crate::{
    Result,
    dialect::{
        Value,
        arithmetic::Op,
        coerce::common_type,
        compare::{compare, operands},
        functions::call,
        logic,
        types::{BIGINT, DATE, INTERVAL, TEXT, TIMESTAMP, is_moment},
        windows::{Exclusion, whole::VaryingFrame},
    },
    error::invalid,
};

const BAD_OFFSET: &str = "a frame's offset must be 0 or more";

/// A frame as it was written, with its offsets bound.
pub(super) struct Frame<'a> {
    units: SqlUnits,
    /// Its start and its end, each with its offset if it has one.
    bounds: [(&'a SqlBound, Option<Value>); 2],
    exclusion: Exclusion,
}

/// A frame whose bounds are computed for each row.
#[derive(Clone)]
pub(super) struct ComputedFrame {
    pub frame: VaryingFrame,
    /// The first arguments of [`VaryingFrame::udwf`], up to the filter.
    pub columns: Vec<Value>,
    /// Each row's number in its partition.
    pub number: Value,
}

impl Binder<'_> {
    /// Checks the order of the frame's bounds, and binds their offsets.
    pub(super) fn frame<'a>(
        &mut self,
        frame: &'a ast::WindowFrame,
        exclusion: Exclusion,
        cx: &mut Context,
    ) -> Result<Frame<'a>> {
        let (start, end) = (&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&SqlBound::CurrentRow));
        let rank = |bound: &SqlBound| match bound {
            SqlBound::Preceding(None) => 0,
            SqlBound::Preceding(_) => 1,
            SqlBound::CurrentRow => 2,
            SqlBound::Following(Some(_)) => 3,
            SqlBound::Following(None) => 4,
        };
        if rank(start) > rank(end) || rank(start) == 4 || rank(end) == 0 {
            return Err(invalid!("this window's frame ends before it starts"));
        }
        let mut offset = |bound: &SqlBound| match bound {
            SqlBound::Preceding(Some(sql)) | SqlBound::Following(Some(sql)) => self.expr(sql, cx).map(Some),
            _ => Ok(None),
        };
        Ok(Frame { units: frame.units, bounds: [(start, offset(start)?), (end, offset(end)?)], exclusion })
    }

    /// Expresses `frame` as two values of a sorted key: the row's number, its peer group's, or the one sort key.
    pub(super) fn computed_frame(
        &mut self,
        frame: Frame,
        keys: &[Value],
        over: &Over,
        cx: &mut Context,
    ) -> Result<ComputedFrame> {
        let number = self.row_number(&Over::in_order(over.partition.clone(), over.order.clone()), cx)?;
        let by_value = frame.is_by_value(keys)?;
        let group = match (frame.units, frame.exclusion) {
            (SqlUnits::Rows, Exclusion::Nothing | Exclusion::CurrentRow) => number.clone(),
            _ => self.peer_group(over, cx)?,
        };
        let (key, order) = match (keys, &over.order[..]) {
            ([key], [sort]) if by_value => (key.clone(), SortOptions::new(!sort.asc, sort.nulls_first)),
            _ => (if frame.units == SqlUnits::Rows { &number } else { &group }.clone(), SortOptions::default()),
        };
        let mut columns = vec![key.clone()];
        for (bound, offset) in &frame.bounds {
            let Some(offset) = offset.clone() else {
                columns.push(key.clone());
                continue;
            };
            let offset = match by_value {
                true if is_moment(&key.ty) => as_interval(offset)?,
                true => offset,
                false => offset.cast(&BIGINT)?,
            };
            let negative = compare(offset.clone(), Operator::Lt, Value::constant(ScalarValue::new_zero(&offset.ty)?))?;
            let offset = logic::refuse(logic::coalesce(vec![negative, Value::constant(true)])?, BAD_OFFSET, offset)?;
            let back = matches!(bound, SqlBound::Preceding(_)) != order.descending;
            columns.push(if back { Op::Subtract } else { Op::Add }.apply(key.clone(), offset)?);
        }
        let mut columns = operands(columns)?;
        columns.push(group);
        Ok(ComputedFrame {
            frame: VaryingFrame { order, bounded: frame.bounded(), exclusion: frame.exclusion },
            columns,
            number,
        })
    }
}

impl Frame<'_> {
    fn offsets(&self) -> impl Iterator<Item = &Value> {
        self.bounds.iter().filter_map(|(_, offset)| offset.as_ref())
    }

    /// Whether the start and the end are bounded.
    fn bounded(&self) -> [bool; 2] {
        self.bounds.each_ref().map(|(bound, _)| !matches!(bound, SqlBound::Preceding(None) | SqlBound::Following(None)))
    }

    /// Whether its offsets are distances along the sort key.
    fn is_by_value(&self, keys: &[Value]) -> Result<bool> {
        match keys {
            _ if self.units != SqlUnits::Range || self.offsets().next().is_none() => Ok(false),
            [key] if key.ty.is_numeric() || is_moment(&key.ty) => Ok(true),
            _ => Err(invalid!("RANGE with an offset needs exactly one ORDER BY key: a number, date or timestamp")),
        }
    }

    /// Converts the bounds to DataFusion's form, if possible. This may widen the type of the one sort key, so that an
    /// offset can be added to it.
    pub fn native(&self, keys: &mut [Value]) -> Result<Option<WindowFrame>> {
        if self.offsets().any(|offset| offset.as_constant().is_none()) {
            return Ok(None);
        }
        let by_value = self.is_by_value(keys)?;
        let (units, ty) = match (self.units, keys) {
            _ if self.bounded() == [false; 2] => return Ok(Some(WindowFrame::new(None))),
            (SqlUnits::Rows, _) => (Units::Rows, DataType::UInt64),
            (_, []) if self.offsets().next().is_none() => return Ok(Some(WindowFrame::new(None))),
            (_, []) => return Ok(None),
            (_, [key]) if by_value && is_moment(&key.ty) => {
                if key.ty == DATE {
                    *key = key.clone().cast(&TIMESTAMP)?;
                }
                (Units::Range, INTERVAL)
            }
            (_, [key]) if by_value => {
                let ty = common_type(self.offsets().chain([&*key, &Value::constant(0_i64)]), "RANGE")?;
                *key = key.clone().cast(&ty)?;
                (Units::Range, ty)
            }
            (SqlUnits::Range, [key, ..]) if key.ty.is_numeric() || key.ty == TEXT => (Units::Range, key.ty.clone()),
            _ => (Units::Groups, DataType::UInt64),
        };
        let bound = |(bound, offset): &(&SqlBound, Option<Value>)| -> Result<Bound> {
            let offset = match offset {
                Some(offset) => constant_offset(offset.clone(), &ty)?,
                None => ScalarValue::try_new_null(&ty)?,
            };
            Ok(match bound {
                SqlBound::CurrentRow => Bound::CurrentRow,
                SqlBound::Preceding(_) => Bound::Preceding(offset),
                SqlBound::Following(_) => Bound::Following(offset),
            })
        };
        Ok(Some(WindowFrame::new_bounds(units, bound(&self.bounds[0])?, bound(&self.bounds[1])?)))
    }
}

/// Converts the offset along a date or timestamp to an interval. An integer counts days.
fn as_interval(offset: Value) -> Result<Value> {
    if offset.ty.is_integer() { call("to_days", [offset.cast(&BIGINT)?]) } else { offset.cast(&INTERVAL) }
}

/// Casts a constant offset to `ty`, and checks that it is not negative.
fn constant_offset(offset: Value, ty: &DataType) -> Result<ScalarValue> {
    let offset = if *ty == INTERVAL { as_interval(offset) } else { offset.cast(ty) }?;
    let zero = ScalarValue::new_zero(ty)?;
    offset.as_constant().filter(|offset| **offset >= zero).cloned().ok_or_else(|| invalid!("{BAD_OFFSET}"))
}
