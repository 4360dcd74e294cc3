//! Columns, numbered over a whole plan.

use std::{collections::BTreeSet, sync::Arc};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::{
    common::{Column, ExprSchema, internal_datafusion_err},
    logical_expr::{Expr, ExprSchemable},
};

use crate::{Result, circuit::Counting};

/// A column. Inside an [`Expr`] it is named `#` and its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::circuit) struct Col(usize);

pub(in crate::circuit) type ColSet = BTreeSet<Col>;

pub(super) fn set(columns: &[Col]) -> ColSet {
    columns.iter().copied().collect()
}

impl Col {
    pub fn name(self) -> String {
        format!("#{}", self.0)
    }

    pub fn expr(self) -> Expr {
        Expr::Column(Column::new_unqualified(self.name()))
    }

    /// Returns the column if `expr` is a plain column reference.
    pub fn of(expr: &Expr) -> Option<Self> {
        Self::named(expr.try_as_col()?)
    }

    /// The column that has this name in an [`Expr`].
    pub fn named(column: &Column) -> Option<Self> {
        column.name.strip_prefix('#')?.parse().ok().map(Self)
    }
}

/// A name from a plan, without the serial number that made it unique there.
pub(in crate::circuit) fn plain_name(name: &str) -> &str {
    name.rsplit_once('#').filter(|(_, serial)| serial.parse::<u64>().is_ok()).map_or(name, |(plain, _)| plain)
}

/// Each column's type, and its name for labels and messages.
#[derive(Debug, Default)]
pub(in crate::circuit) struct Columns {
    fields: Vec<FieldRef>,
    /// The results of `row_number`, `rank` and `dense_rank`.
    pub rankings: ColSet,
}

impl Columns {
    pub fn add(&mut self, name: &str, data_type: DataType) -> Col {
        self.fields.push(Arc::new(Field::new(plain_name(name), data_type, true)));
        Col(self.fields.len() - 1)
    }

    /// Adds a column for `expr`, and returns both.
    pub fn define(&mut self, name: &str, expr: Expr) -> Result<(Col, Expr)> {
        let data_type = expr.get_type(self)?;
        let column = self.add(name, data_type);
        self.rankings.extend(Counting::of(&expr).map(|_| column));
        Ok((column, expr))
    }

    /// A new column of the same name and type.
    pub fn copy(&mut self, column: Col) -> Col {
        self.fields.push(self.field(column).clone());
        Col(self.fields.len() - 1)
    }

    pub fn field(&self, column: Col) -> &FieldRef {
        &self.fields[column.0]
    }

    pub fn data_type(&self, column: Col) -> &DataType {
        self.field(column).data_type()
    }
}

impl ExprSchema for Columns {
    fn field_from_column(&self, column: &Column) -> datafusion::error::Result<&FieldRef> {
        let field = Col::named(column).and_then(|column| self.fields.get(column.0));
        field.ok_or_else(|| internal_datafusion_err!("column {column} is not bound"))
    }
}
