//! The window function `fill`, which replaces each NULL by a value on the line through the two nearest known ones.

use datafusion::logical_expr::Operator;

use super::{Binder, Context, over::Over};
use crate::{
    Result,
    dialect::{
        Call, Value,
        arithmetic::Op,
        compare::compare,
        functions::call,
        logic::{case, coalesce, connect},
        types::{DOUBLE, INTERVAL},
    },
    error::invalid,
};

impl Binder<'_> {
    pub(super) fn fill(&mut self, written: &Call, over: &Over, cx: &mut Context) -> Result<Value> {
        let [value] = written.exactly()?;
        if !value.ty.is_floating() {
            return Err(written.mismatch("a FLOAT or a DOUBLE"));
        }
        let key = match &over.keys[..] {
            [key] if key.ty.is_numeric() => key.clone().cast(&DOUBLE)?,
            [key] if key.ty.is_temporal() && key.ty != INTERVAL => call("epoch", [key.clone()])?,
            _ => return Err(invalid!("`fill` needs exactly one ORDER BY key: a number, date or time")),
        };
        let is_known =
            connect(Operator::And, vec![call("isfinite", [key.clone()])?, call("isfinite", [value.clone()])?])?;
        let point = case(vec![(is_known, call("row", [key.clone(), value.clone().cast(&DOUBLE)?])?)], None)?;
        let known_points = Over { ignore_nulls: true, ..Over::in_order(over.partition.clone(), over.order.clone()) };
        let mut near = |function, distance: i64| {
            self.offset(Call::new(function, [point.clone(), Value::constant(distance)]), &known_points, cx)
        };
        let (earlier, before, after, later) = (near("lag", 2)?, near("lag", 1)?, near("lead", 1)?, near("lead", 2)?);
        // Beyond the first or the last known point, the line through the nearest two is continued.
        let ends = [
            case(
                vec![(after.is_null(), coalesce(vec![earlier, before.clone()])?)],
                Some(coalesce(vec![before.clone(), after.clone()])?),
            )?,
            case(
                vec![(before.is_null(), coalesce(vec![later, after.clone()])?)],
                Some(coalesce(vec![after, before])?),
            )?,
        ];
        let part = |end: usize, field: i64| call("struct_extract", [ends[end].clone(), Value::constant(field)]);
        let (x0, y0, x1, y1) = (part(0, 1)?, part(0, 2)?, part(1, 1)?, part(1, 2)?);
        let share = Op::Divide
            .apply(Op::Subtract.apply(key.clone(), x0.clone())?, Op::Subtract.apply(x1.clone(), x0.clone())?)?;
        let from_first = Op::Multiply.apply(y0.clone(), Op::Subtract.apply(Value::constant(1.0), share.clone())?)?;
        let on_line = Op::Add.apply(from_first, Op::Multiply.apply(y1, share)?)?;
        let filled = case(vec![(compare(x0, Operator::Eq, x1)?, y0)], Some(on_line))?;
        let filled = case(vec![(call("isfinite", [key])?, filled.try_cast(&value.ty)?)], None)?;
        coalesce(vec![value, filled])
    }
}
