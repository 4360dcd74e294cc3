//! The `OVER` clause: partitions, order and frame.

use datafusion::{
    common::ScalarValue,
    logical_expr::{Expr, SortExpr, WindowFrame, WindowFrameBound as Bound, WindowFrameUnits as Units},
};
use sqlparser::ast::{self, Ident, NamedWindowExpr, WindowFrameBound as SqlBound, WindowSpec, WindowType};

use super::{Binder, Context, limits, order::sort_key, same_name};
use crate::{
    Result,
    dialect::{
        Value,
        coerce::common_type,
        types::{BIGINT, DATE, INTERVAL, TEXT, TIMESTAMP, is_moment},
    },
    did_you_mean,
    error::invalid,
};

/// The rows that a window call sees, and how.
#[derive(Clone)]
pub(super) struct Over {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub frame: WindowFrame,
    pub filter: Option<Box<Expr>>,
    pub distinct: bool,
    pub ignore_nulls: bool,
    /// Whether tie-breakers are to follow `order`.
    pub breaks_ties: bool,
}

impl Over {
    /// The rows of each partition, one after another.
    pub fn in_order(partition: Vec<Expr>, order: Vec<SortExpr>) -> Self {
        let frame = WindowFrame::new(Some(true));
        Self { partition, order, frame, filter: None, distinct: false, ignore_nulls: false, breaks_ties: true }
    }

    pub fn is_whole_partition(&self) -> bool {
        self.frame.start_bound.is_unbounded() && self.frame.end_bound.is_unbounded()
    }

    /// The same frame with ties broken, if breaking them leaves it the same.
    pub fn with_ties_broken(&self) -> Option<Self> {
        (self.frame.units == Units::Rows).then(|| Self { breaks_ties: true, ..self.clone() })
    }
}

impl Binder<'_> {
    pub(super) fn over(&mut self, over: &WindowType, cx: &mut Context) -> Result<Over> {
        let spec = match over {
            WindowType::WindowSpec(spec) => inherit(spec.clone(), cx, 0)?,
            WindowType::NamedWindow(name) => named_window(name, cx, 0)?,
        };
        let partition = self.exprs(&spec.partition_by, cx)?.into_iter().filter(|key| key.as_constant().is_none());
        let partition = partition.map(|key| key.comparable().expr).collect();
        let mut keys = self.exprs(spec.order_by.iter().map(|key| &key.expr), cx)?;
        let frame = self.frame(&spec.window_frame.unwrap_or_default(), &mut keys, cx)?;
        let order = keys.into_iter().zip(&spec.order_by).map(|(key, sql)| sort_key(key, sql.options)).collect();
        Ok(Over { frame, breaks_ties: false, ..Over::in_order(partition, order) })
    }

    /// A `RANGE` frame may widen its one sort key, so that an offset can be added to it.
    fn frame(&mut self, frame: &ast::WindowFrame, keys: &mut [Value], cx: &mut Context) -> Result<WindowFrame> {
        let bounds = [&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&SqlBound::CurrentRow)];
        let rank = |bound: &SqlBound| match bound {
            SqlBound::Preceding(None) => 0,
            SqlBound::Preceding(_) => 1,
            SqlBound::CurrentRow => 2,
            SqlBound::Following(Some(_)) => 3,
            SqlBound::Following(None) => 4,
        };
        let (start, end) = (rank(bounds[0]), rank(bounds[1]));
        if start > end || start == 4 || end == 0 {
            return Err(invalid!("this window's frame ends before it starts"));
        }
        let offsets = bounds.iter().filter_map(|bound| match bound {
            SqlBound::Preceding(offset) | SqlBound::Following(offset) => offset.as_deref(),
            SqlBound::CurrentRow => None,
        });
        let offsets = self.exprs(offsets, cx)?;
        let counted = arrow::datatypes::DataType::UInt64;
        let (units, ty) = match (frame.units, keys) {
            (ast::WindowFrameUnits::Rows, _) if (start, end) != (0, 4) => (Units::Rows, counted),
            (_, keys) if (start, end) == (0, 4) || keys.is_empty() && offsets.is_empty() => {
                return Ok(WindowFrame::new(None));
            }
            (ast::WindowFrameUnits::Range, [key, ..])
                if offsets.is_empty() && (key.ty.is_numeric() || key.ty == TEXT) =>
            {
                (Units::Range, key.ty.clone())
            }
            (ast::WindowFrameUnits::Range, [key]) if !offsets.is_empty() && is_moment(&key.ty) => {
                if key.ty == DATE {
                    *key = key.clone().cast(&TIMESTAMP)?;
                }
                (Units::Range, INTERVAL)
            }
            (ast::WindowFrameUnits::Range, [key]) if key.ty.is_numeric() => {
                let ty = common_type(offsets.iter().chain([&*key, &Value::constant(0_i64)]), "RANGE")?;
                *key = key.clone().cast(&ty)?;
                (Units::Range, ty)
            }
            (ast::WindowFrameUnits::Range, _) if !offsets.is_empty() => {
                return Err(invalid!(
                    "RANGE with an offset needs exactly one ORDER BY key: a number, date or timestamp"
                ));
            }
            (_, []) => return Err(invalid!("a frame of GROUPS needs an ORDER BY")),
            _ => (Units::Groups, counted),
        };
        let mut offsets = offsets.into_iter();
        let mut bound = |bound: &SqlBound| -> Result<Bound> {
            let mut offset = |written: bool| match written.then(|| offsets.next()).flatten() {
                Some(value) => frame_offset(value, &ty),
                None => Ok(ScalarValue::try_new_null(&ty)?),
            };
            Ok(match bound {
                SqlBound::CurrentRow => Bound::CurrentRow,
                SqlBound::Preceding(written) => Bound::Preceding(offset(written.is_some())?),
                SqlBound::Following(written) => Bound::Following(offset(written.is_some())?),
            })
        };
        Ok(WindowFrame::new_bounds(units, bound(bounds[0])?, bound(bounds[1])?))
    }
}

fn frame_offset(offset: Value, ty: &arrow::datatypes::DataType) -> Result<ScalarValue> {
    // A bare number beside a date counts days.
    let offset = match *ty == INTERVAL && offset.ty.is_integer() {
        true => crate::dialect::functions::call("to_days", [offset.cast(&BIGINT)?])?,
        false => offset,
    };
    let zero = ScalarValue::new_zero(ty)?;
    let offset = offset.cast(ty)?.as_constant().filter(|offset| **offset >= zero).cloned();
    offset.ok_or_else(|| invalid!("a frame's offset must be a constant, 0 or more"))
}

fn named_window(name: &Ident, cx: &Context, depth: usize) -> Result<WindowSpec> {
    let names = || cx.named_windows.iter().map(|window| window.0.value.as_str());
    match names().position(|known| same_name(known, &name.value)).map(|position| &cx.named_windows[position].1) {
        _ if depth > limits::MAX_NESTING => Err(invalid!("the window `{name}` is defined in terms of itself")),
        Some(NamedWindowExpr::NamedWindow(other)) => named_window(other, cx, depth + 1),
        Some(NamedWindowExpr::WindowSpec(spec)) => inherit(spec.clone(), cx, depth + 1),
        None => Err(invalid!("there is no window `{name}`{}", did_you_mean(&name.value, names()))),
    }
}

/// Fills in what `spec` takes from the window that it names.
fn inherit(spec: WindowSpec, cx: &Context, depth: usize) -> Result<WindowSpec> {
    let Some(name) = &spec.window_name else { return Ok(spec) };
    let base = named_window(name, cx, depth)?;
    Ok(WindowSpec {
        window_name: None,
        partition_by: if spec.partition_by.is_empty() { base.partition_by } else { spec.partition_by },
        order_by: if spec.order_by.is_empty() { base.order_by } else { spec.order_by },
        window_frame: spec.window_frame.or(base.window_frame),
    })
}
