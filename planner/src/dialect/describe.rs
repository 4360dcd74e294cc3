//! Writes an expression as readable text, for `explain`.

use datafusion::{
    common::{
        Column,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::Expr,
};

use super::{Kernel, Role, cast::print};

/// `expr` as text, with operators between their operands. Casts and the conversions that prepare a comparison are left
/// out.
pub(crate) fn describe(expr: &Expr) -> String {
    let text = |expr: &Expr| expr.human_display().to_string();
    // Each finished part is replaced by a column whose name is its text, because DataFusion prints a column as just its
    // name.
    let shown = |text: String| Ok(Transformed::yes(Expr::Column(Column::new_unqualified(text))));
    let plain = expr.clone().transform_up(|part| match part {
        Expr::Cast(cast) => Ok(Transformed::yes(*cast.expr)),
        Expr::Literal(value, _) if value.data_type().is_string() && !value.is_null() => shown(format!("'{value}'")),
        Expr::Literal(ref value, _) => match value.to_array().map(|array| print(&array, 0)) {
            Ok(Ok(printed)) => shown(printed),
            _ => Ok(Transformed::no(part)),
        },
        Expr::ScalarFunction(mut call) => {
            let kernel = Kernel::of(&call);
            let role = kernel.map_or(Role::Other, Kernel::role);
            let name = match kernel.and_then(Kernel::body) {
                Some(body) => format!("{}[{}]", call.name(), describe(body)),
                None => call.name().to_owned(),
            };
            if role.is_strict_cast() || matches!(role, Role::FloatKey | Role::IntervalKey | Role::LikePattern) {
                return Ok(Transformed::yes(call.args.swap_remove(0)));
            }
            let args: Vec<_> = call.args.iter().skip((role == Role::Concatenation).into()).map(text).collect();
            match name.contains(char::is_alphabetic) || args.len() < 2 {
                true => shown(format!("{name}({})", args.join(", "))),
                false => shown(format!("({})", args.join(&format!(" {name} ")))),
            }
        }
        other => Ok(Transformed::no(other)),
    });
    text(plain.as_ref().map_or(expr, |plain| &plain.data))
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;
    use crate::dialect::{Value, arithmetic::Op, functions::call};

    #[test]
    fn operators_are_infix_and_casts_are_hidden() {
        let quantity = Value::column(Column::new_unqualified("quantity"), DataType::Int32);
        let price = Value::literal("1.50").cast(&DataType::Decimal128(3, 2)).unwrap();
        let rounded = call("round", [Op::Multiply.apply(quantity, price).unwrap(), Value::literal(1)]).unwrap();
        let label = call("||", [rounded, Value::literal(" EUR")]).unwrap();
        assert_eq!(describe(&label.expr), "(round((quantity * 1.50), 1) || ' EUR')");
    }
}
