//! An expression together with its type.

use std::sync::Arc;

use arrow::{
    array::{AsArray, RecordBatch, RecordBatchOptions},
    datatypes::{DataType, Schema},
};
use datafusion::{
    common::{Column, DFSchema, ScalarValue, tree_node::TreeNode, tree_node::TreeNodeRecursion},
    functions::datetime::now::NowFunc,
    logical_expr::{Cast, ColumnarValue, Expr, Volatility, execution_props::ExecutionProps},
    physical_expr::create_physical_expr,
};

use super::Role;
use crate::{Result, types};

/// An expression with its type. Keeping the type avoids asking DataFusion, which would walk the whole tree each time.
#[derive(Debug, Clone, PartialEq)]
pub struct Value {
    /// The expression.
    pub expr: Expr,
    /// The type of its result.
    pub ty: DataType,
    /// Whether it is a string or integer literal whose type is still open. Such a literal takes the type of the value
    /// that it is combined with, as in `day = '2026-01-01'`.
    pub adapts: bool,
}

impl Value {
    /// An expression of type `ty`. If its operands are constants, it is replaced by its value. One that raises an error
    /// is kept as it is, because it may be in a branch that no row reaches.
    pub fn new(expr: Expr, ty: DataType) -> Self {
        let folded = is_foldable(&expr).then(|| evaluate(&expr).ok()).flatten();
        Self { expr: folded.map_or(expr, |constant| Expr::Literal(constant, None)), ty, adapts: false }
    }

    /// A reference to a column of type `ty`.
    pub fn column(column: Column, ty: DataType) -> Self {
        Self { expr: Expr::Column(column), ty, adapts: false }
    }

    /// A constant whose type is fixed, unlike that of a [`literal`](Self::literal).
    pub fn constant(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self { ty: value.data_type(), expr: Expr::Literal(value, None), adapts: false }
    }

    /// A string or integer literal, which [adapts](Self::adapts) to the type of the value that it is combined with.
    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        Self { adapts: true, ..Self::constant(value) }
    }

    /// A NULL of type `ty`.
    pub fn null(ty: &DataType) -> Result<Self> {
        Ok(Self::constant(ScalarValue::try_new_null(ty)?))
    }

    /// This value, cast to the standard layout of its type.
    pub fn standardised(self) -> Self {
        // Text from outside the dialect may have the Arrow type that stands for JSON here, even in a struct's field.
        let plain_text = |leaf: &DataType| if *leaf == types::JSON { types::TEXT } else { leaf.clone() };
        match types::map_leaf_types(&types::standard(&self.ty), &plain_text) {
            ty if ty == self.ty => self,
            ty => Self::new(Expr::Cast(Cast::new(Box::new(self.expr), ty.clone())), ty),
        }
    }

    /// Its value, if it is a constant.
    pub fn as_constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    /// Its text, if it is a constant string that is not NULL.
    pub fn as_text(&self) -> Option<&str> {
        self.as_constant()?.try_as_str()?
    }

    /// The items of a constant list of strings.
    pub fn as_texts(&self) -> Option<Vec<String>> {
        let ScalarValue::List(list) = self.as_constant().filter(|list| !list.is_null())? else { return None };
        list.value(0).as_string_opt::<i32>()?.iter().map(|text| text.map(str::to_owned)).collect()
    }

    /// Its value, if it is a constant integer that fits in a BIGINT.
    pub fn as_integer(&self) -> Option<i64> {
        let constant = self.as_constant().filter(|_| types::is_whole(&self.ty))?;
        constant.cast_to(&types::BIGINT).ok()?.try_into().ok()
    }

    /// Whether it is a quoted string just as the user wrote it.
    pub fn is_text_literal(&self) -> bool {
        self.adapts && self.ty == types::TEXT
    }

    /// Whether it is a NULL or a string literal, either of which can stand for any type.
    pub fn is_untyped(&self) -> bool {
        self.ty.is_null() || self.is_text_literal()
    }

    /// DuckDB's name for its type.
    pub fn type_name(&self) -> String {
        types::name_in_plan(&self.ty)
    }
}

/// Whether `expr` can be replaced by its value now: its operands are constants, and it gives the same result in every
/// run.
fn is_foldable(expr: &Expr) -> bool {
    match expr {
        // A series can be very long. While it stays a call, `unnest` can produce its elements one batch at a time.
        _ if matches!(Role::of(expr), Role::Series { .. }) => return false,
        Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Immutable => {}
        Expr::BinaryExpr(_) | Expr::Not(_) | Expr::Cast(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Case(_) => {}
        _ => return false,
    }
    let all_constant = expr.apply_children(|child| {
        Ok(if child.as_literal().is_some() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    matches!(all_constant, Ok(TreeNodeRecursion::Continue))
}

/// The first function in `expr` whose value differs between runs, written as `name()`.
pub fn volatile_function(expr: &Expr) -> Option<String> {
    unrepeatable_function(expr).or_else(|| reads_clock(expr).then(|| "now()".to_owned()))
}

/// Whether `expr` is a call of `now()`. Every other function of the current time is computed from that.
pub fn is_clock(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().downcast_ref::<NowFunc>().is_some())
}

/// Whether some part of `expr` [is the clock](is_clock).
pub fn reads_clock(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_clock(part))).unwrap_or(true)
}

/// As [`volatile_function`], but not the clock, whose value a later run can give again.
pub fn unrepeatable_function(expr: &Expr) -> Option<String> {
    let mut found = None;
    let search = expr.exists(|part| {
        let (name, signature) = match part {
            _ if is_clock(part) => return Ok(false),
            Expr::ScalarFunction(call) => (call.name(), call.func.signature().clone()),
            Expr::AggregateFunction(call) => (call.func.name(), call.func.signature().clone()),
            Expr::WindowFunction(call) => (call.fun.name(), call.fun.signature()),
            _ => return Ok(false),
        };
        found = (signature.volatility != Volatility::Immutable).then(|| format!("{name}()"));
        Ok(found.is_some())
    });
    search.ok().and(found)
}

/// The value of an expression that reads no column.
pub fn evaluate(expr: &Expr) -> Result<ScalarValue> {
    let compiled = create_physical_expr(expr, &DFSchema::empty(), &ExecutionProps::new(), &Default::default())?;
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row)?;
    Ok(match compiled.evaluate(&batch)? {
        ColumnarValue::Scalar(value) => value,
        ColumnarValue::Array(values) => ScalarValue::try_from_array(&values, 0)?,
    })
}
