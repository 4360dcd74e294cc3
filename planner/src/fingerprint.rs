//! The fingerprints of definitions and circuits. They are stored, so what goes into them must not change between releases.

use datafusion::{
    common::tree_node::TreeNodeRecursion,
    logical_expr::{Expr, LogicalPlan},
};
use twox_hash::XxHash3_128;

use crate::{
    Result,
    dialect::{cast::print, kernel_name},
    duckdb_type_name,
    logical::{for_each_part, operands_of},
};

/// The parts of a definition so far. Each is framed by its length, so that no two definitions run together alike.
#[derive(Default)]
pub(crate) struct Fingerprint(Vec<u8>);

impl Fingerprint {
    pub fn add(&mut self, label: &str, parts: impl IntoIterator<Item = impl AsRef<str>>) {
        self.push(label);
        parts.into_iter().for_each(|part| self.push(part.as_ref()));
        self.0.extend(u64::MAX.to_le_bytes());
    }

    /// The fingerprint of what a definition was bound to. Names count in any letter case, while constants, functions
    /// and types count exactly, so a name that the binder has turned into a value is seen as that value.
    pub fn of_bound_plan(plan: &LogicalPlan) -> Result<String> {
        let mut fingerprint = Self::default();
        plan.apply_with_subqueries(|node| {
            fingerprint.add("node", [node.display().to_string().to_lowercase()]);
            fingerprint.add("types", node.schema().fields().iter().map(|field| duckdb_type_name(field.data_type())));
            node.apply_expressions(|expr| {
                for_each_part(expr, |part| match part {
                    Expr::Column(_) => {}
                    Expr::ScalarFunction(call) if let Some(kernel) = kernel_name(call) => {
                        let returns = call.func.return_type(&[]).map(|returns| duckdb_type_name(&returns));
                        fingerprint.add(kernel, returns);
                    }
                    other => fingerprint.add_part(other),
                });
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        Ok(fingerprint.finish())
    }

    /// Adds the nodes that a function has built on top of `input`. Rust code has no text to go by.
    pub fn add_plan(&mut self, plan: &LogicalPlan, input: &LogicalPlan) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            let is_input = node == input;
            self.add("frame", (!is_input).then(|| node.display().to_string()));
            if is_input {
                return Ok(TreeNodeRecursion::Jump);
            }
            // A node's text leaves out these settings, some brackets, and all but the first rows of constants.
            match node {
                LogicalPlan::Join(join) => self.add("nulls", [format!("{:?}", join.null_equality)]),
                LogicalPlan::Unnest(unnest) => self.add("nulls", [format!("{:?}", unnest.options.null_handling)]),
                _ => self.add("inputs", [node.inputs().len().to_string()]),
            }
            node.apply_expressions(|expr| {
                self.add_expr(expr);
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        Ok(())
    }

    /// Adds the tree of `expr`, with its columns, constants, operators and functions.
    pub fn add_expr(&mut self, expr: &Expr) {
        for_each_part(expr, |part| self.add_part(part));
    }

    /// Adds the top of `part`, without its operands.
    fn add_part(&mut self, part: &Expr) {
        let detail = match part {
            Expr::Column(column) => column.name.clone(),
            Expr::Literal(value, _) => {
                let text = value.to_array().ok().and_then(|array| print(&array, 0).ok());
                let text = text.unwrap_or_else(|| value.to_string());
                format!("{} {} {text}", duckdb_type_name(&value.data_type()), value.is_null())
            }
            Expr::BinaryExpr(binary) => binary.op.to_string(),
            Expr::ScalarFunction(call) => call.name().to_owned(),
            Expr::AggregateFunction(call) => call.func.name().to_owned(),
            Expr::WindowFunction(call) => call.fun.name().to_owned(),
            _ => String::new(),
        };
        self.add(part.variant_name(), [detail, operands_of(part).len().to_string()]);
    }

    pub fn finish(&self) -> String {
        format!("{:032x}", XxHash3_128::oneshot(&self.0))
    }

    fn push(&mut self, part: &str) {
        self.0.extend((part.len() as u64).to_le_bytes());
        self.0.extend(part.as_bytes());
    }
}
