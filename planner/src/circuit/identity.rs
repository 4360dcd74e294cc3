//! Defines when two nodes are equal. Equal nodes are computed once, and a circuit's fingerprint is built from the
//! identities of its nodes.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::{
    Accumulate, Aggregate, Counting, Equality, Expansion, Join, JoinKey, Operator, Partitioned, RangeJoin, Recompute,
    Recursion, TopK, Unnest, Window, WindowCall,
};
use crate::{
    dialect::compare::is_packed,
    duckdb_type_name,
    fingerprint::{Fingerprint, Names},
};

/// Everything that determines a node's rows and the meaning of its indexes. The label is not included.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Identity {
    /// The fingerprint of the operator's kind, inputs and settings.
    operator: String,
    /// The expressions and calls that the operator was compiled from, since compiled ones cannot be compared.
    exprs: Vec<Expr>,
    types: Vec<DataType>,
}

impl Identity {
    pub fn new(operator: &Operator, exprs: Vec<Expr>, types: Vec<DataType>) -> Self {
        let mut fingerprint = Fingerprint::default();
        fingerprint.add_values("inputs", operator.inputs());
        add_settings(&mut fingerprint, operator);
        Self { operator: fingerprint.finish(), exprs, types }
    }

    pub fn add_to(&self, fingerprint: &mut Fingerprint) {
        self.add_under(&self.operator, fingerprint);
    }

    /// The fingerprint of `operator`, which has this identity, without the numbers of its inputs or of its source.
    pub fn operation(&self, operator: &Operator) -> String {
        let mut fingerprint = Fingerprint::default();
        match operator {
            Operator::Source { columns, .. } => fingerprint.add_values("source", columns),
            other => add_settings(&mut fingerprint, other),
        }
        self.add_under("types", &mut fingerprint);
        fingerprint.finish()
    }

    /// Adds the types under `label`, and then the expressions.
    fn add_under(&self, label: &str, fingerprint: &mut Fingerprint) {
        fingerprint.add(label, self.types.iter().map(duckdb_type_name));
        self.exprs.iter().for_each(|expr| fingerprint.add_expr(expr, Names::AnyCase));
        // A packed key is in Arrow's row format, which is stable only within one version of Arrow.
        if self.exprs.iter().any(is_packed) {
            fingerprint.add("arrow", [arrow::ARROW_VERSION]);
        }
    }
}

/// Adds the operator's kind and settings to `fingerprint`. Each pattern names every field, so that a new field does not
/// compile until it has been considered here.
fn add_settings(fingerprint: &mut Fingerprint, operator: &Operator) {
    match operator {
        Operator::Source { source, columns } => fingerprint.add_values("source", [source].into_iter().chain(columns)),
        Operator::Filter { input: _, predicate: _ } => fingerprint.add_values("filter", [true]),
        Operator::Project { input: _, exprs } => fingerprint.add_values("project", [exprs.len()]),
        Operator::Union { inputs } => fingerprint.add_values("union", [inputs.len()]),
        Operator::Values(rows) => fingerprint.add_values("values", [rows.num_rows()]),
        Operator::Join(Join { left: _, right: _, how, keys }) => {
            fingerprint.add_values("join", [how]);
            for JoinKey { left, right, equality } in keys {
                let equality = match equality {
                    Equality::Equal => "equal",
                    Equality::NotDistinct => "not distinct",
                    Equality::Identical => "identical",
                };
                fingerprint.add_values(equality, [left, right]);
            }
        }
        Operator::RangeJoin(RangeJoin { points: _, intervals: _, point_key, interval_key, outputs_intervals }) => {
            fingerprint.add_values("range join", [outputs_intervals]);
            fingerprint.add_values("points", point_key);
            fingerprint.add_values("intervals", interval_key);
        }
        Operator::Clock => fingerprint.add_values("clock", [true]),
        Operator::Recursion(Recursion { base: _, body: _, looped: _, invariants: _, is_distinct, max_rounds: _ }) => {
            fingerprint.add_values("recursion", [is_distinct]);
        }
        Operator::WorkingRows { number } => fingerprint.add_values("working rows", [number]),
        Operator::Unnest(Unnest { input: _, expansion: Expansion { kept, lists, nulls } }) => {
            fingerprint.add_values("unnest", lists);
            fingerprint.add_values("kept", kept);
            fingerprint.add_null_handling(*nulls);
        }
        Operator::Aggregate(aggregate @ Aggregate { input: _, by, calls }) => {
            fingerprint.add_values("aggregate", by);
            for (position, _) in calls.iter().enumerate().filter(|(_, call)| aggregate.reads_from_end(call)) {
                fingerprint.add_values("from end", [position]);
            }
            for key in calls.iter().flat_map(|call| &call.operands.order) {
                fingerprint.add_values("order", [key.descending, key.nulls_first]);
            }
        }
        Operator::Accumulate(Accumulate { rows, calls: _, appends }) => {
            fingerprint.add_values("accumulate", [appends]);
            add_partitions(fingerprint, rows);
            // Its checkpoints hold values in Arrow's row format.
            fingerprint.add("arrow", [arrow::ARROW_VERSION]);
        }
        // The reach and the spacing of checkpoints follow from the calls.
        Operator::Window(Window { rows, peer_columns, range_key, calls, back: _, ahead: _, checkpoint_rows: _ }) => {
            fingerprint.add_values("window", peer_columns);
            fingerprint.add_values("range", range_key.map(|(column, _)| column));
            add_partitions(fingerprint, rows);
            for WindowCall { function, operands } in calls {
                fingerprint.add_values(&function.to_string(), [operands.args.len()].into_iter().chain(operands.filter));
            }
            fingerprint.add("arrow", [arrow::ARROW_VERSION]);
        }
        Operator::Recompute(Recompute { rows, functions: _ }) => {
            fingerprint.add_values("recompute", [true]);
            add_partitions(fingerprint, rows);
        }
        Operator::TopK(TopK { rows, counting, skip, end }) => {
            let counting = match counting {
                Counting::Rows => "top rows",
                Counting::Rank => "top ranks",
                Counting::DenseRank => "top dense ranks",
            };
            fingerprint.add_values(counting, [skip].into_iter().chain(end));
            add_partitions(fingerprint, rows);
        }
    }
}

fn add_partitions(fingerprint: &mut Fingerprint, Partitioned { input: _, partition, order }: &Partitioned) {
    fingerprint.add_values("partition", partition);
    for (column, options) in order {
        fingerprint.add_values("order", [column]);
        fingerprint.add_values("direction", [options.descending, options.nulls_first]);
    }
}
