//! `USING SAMPLE` and `TABLESAMPLE`. A hash of each row decides whether it is in the sample, so the result can be maintained.

use datafusion::logical_expr::Operator;

use super::{
    Binder, Clause, Context, Relation,
    over::Over,
    table_operator::{PERCENT, RESERVOIR, TableOperator, parts},
};
use crate::{
    Result,
    dialect::{
        Value,
        arithmetic::Op,
        compare::compare,
        functions::call,
        types::{BIGINT, DOUBLE, TEXT},
    },
    error::invalid,
};

impl Binder<'_> {
    /// The sample of `rows` that `operator` asks for.
    pub(super) fn sample(&mut self, rows: Relation, operator: &TableOperator) -> Result<Relation> {
        let entries = operator.sections[0].1.iter().map(|entry| Ok(parts(entry)?.0)).collect::<Result<Vec<_>>>()?;
        let given =
            self.exprs(entries.iter().copied(), &mut Context::new(&Relation::unit(), Clause::Row("a sample")))?;
        let seed = given.get(1).cloned().unwrap_or(Value::constant(0_i64)).cast(&BIGINT)?;

        let identifying = rows.columns.iter().take(rows.key_width.unwrap_or(usize::MAX));
        let identity = [Value::constant(0)].into_iter().chain(identifying.map(|column| column.value.clone()));
        let identity = call("row", identity.collect::<Vec<_>>())?.cast(&TEXT)?;
        let mut cx = Context::new(&rows, Clause::Select);
        // Equal rows are numbered, so that each has its own chance.
        let copy = match rows.key_width {
            Some(_) => Value::constant(1_i64),
            None => self.row_number(&Over::in_order(vec![identity.expr.clone()], vec![]), &mut cx)?,
        };
        let draw = call("hash", [call("hash", [seed, identity, copy])?])?;
        let windows = cx.windows;
        let rows = rows.with_windows(windows)?;

        let order = rows.order.clone();
        let in_drawn_order = Relation { order: vec![draw.expr.clone().sort(true, false)], ..rows.clone() };
        let amount = given[0].clone();
        let sample = match (operator.section(PERCENT), operator.section(RESERVOIR)) {
            (None, _) => in_drawn_order.limited(Some(amount.cast(&BIGINT)?), None),
            _ if compare(amount.clone(), Operator::LtEq, Value::literal(100))? != Value::constant(true) => {
                return Err(invalid!("a sample's percentage is from 0 to 100, not {}", entries[0]));
            }
            (_, Some(_)) => self.percentage(in_drawn_order, entries[0], None)?,
            (_, None) => {
                let millionths = Op::Remainder.apply(draw, Value::literal(100_000_000))?.cast(&DOUBLE)?;
                rows.filter(compare(millionths, Operator::Lt, Op::Multiply.apply(amount, Value::constant(1e6))?)?)?
            }
        };
        Ok(Relation { order, ..sample })
    }
}
