//! A plan as a graph of Z-set operators. The engine runs it; nothing here touches data.
//!
//! Every change that flows along an edge holds only *real* rows: a row of negative weight was in that node's result
//! before the step, and one of positive weight is in it afterwards. So an expression that can fail never meets a row
//! that a recompute would not have met.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;

use crate::recipe::How;

/// A node's position in [`Circuit::nodes`].
pub type NodeId = usize;

/// The operators that maintain one output.
#[derive(Debug, Clone)]
pub struct Circuit {
    /// Inputs come before the nodes that read them, and the last node is the output. Several nodes may read one.
    pub nodes: Vec<Node>,
    /// Whether the output's pk is proved unique, so that it needs no check.
    pub pk_is_unique: bool,
    /// Changes whenever stored operator state would mean something else.
    pub fingerprint: String,
}

/// One operator and the columns that it gives.
#[derive(Debug, Clone)]
pub struct Node {
    /// What it computes.
    pub operator: Operator,
    /// Its columns, all nullable and addressed by position. There may be none.
    pub schema: SchemaRef,
}

/// What a [`Node`] computes.
#[derive(Debug, Clone)]
pub enum Operator {
    /// Some columns of a table.
    Source {
        /// Its position in [`Plan::sources`](crate::Plan::sources).
        source: usize,
        /// The columns read.
        columns: Vec<usize>,
    },
    /// The rows for which a predicate is true.
    Filter {
        /// The rows to test.
        input: NodeId,
        /// The test.
        predicate: Arc<dyn PhysicalExpr>,
    },
    /// One computed row for each input row.
    Project {
        /// The rows to read.
        input: NodeId,
        /// One expression for each output column.
        exprs: Vec<Arc<dyn PhysicalExpr>>,
    },
    /// A join on equal keys.
    Join(Join),
}

/// A join on equal keys, or with no keys a cross join.
///
/// It gives all left columns and then, except for semi and anti joins, all right columns. Each side is indexed with all
/// of its columns, so the lowering prunes them first.
#[derive(Debug, Clone)]
pub struct Join {
    /// The left input.
    pub left: NodeId,
    /// The right input.
    pub right: NodeId,
    /// Which rows it gives.
    pub how: How,
    /// The columns that must be equal.
    pub keys: Vec<JoinKey>,
}

/// A left and a right column, of one type, that a [`Join`] compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JoinKey {
    /// The left column.
    pub left: usize,
    /// The right column.
    pub right: usize,
    /// When two values match.
    pub equality: Equality,
}

/// When two key values match. All NaNs always match each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Equality {
    /// `=`: NULL matches nothing, and -0.0 matches 0.0.
    Equal,
    /// `IS NOT DISTINCT FROM`: NULL matches NULL too.
    NotDistinct,
    /// The very same value: NULL matches NULL, and -0.0 does not match 0.0.
    Identical,
}
