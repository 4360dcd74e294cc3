//! The names of columns that have no alias. As in DuckDB, the name is the expression in DuckDB's own format.

use sqlparser::ast::{
    BinaryOperator, CastKind, Expr as Sql, Function, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};

use super::chain::chain;
use crate::dialect::types::{from_sql, name_in_plan, quoted};

/// Functions whose names are keywords in DuckDB, and so are quoted.
const KEYWORDS: &str = "day hour if first last left microsecond millisecond minute month nullif position quarter \
                        range replace right row second substring trim week year";

/// The name of the column that `sql` gives when it has no alias.
pub(super) fn default_name(sql: &Sql) -> String {
    match sql {
        Sql::Nested(inner) => default_name(inner),
        Sql::Identifier(name) => name.value.clone(),
        Sql::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()).unwrap_or_default(),
        _ => spell(sql),
    }
}

/// Formats `items`, joined by `separator`.
fn list<'a>(items: impl IntoIterator<Item = &'a Sql>, separator: &str) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(separator)
}

/// Formats the call `name(args)`.
fn call<'a>(name: &str, args: impl IntoIterator<Item = &'a Sql>) -> String {
    format!("{}({})", function_name(name), list(args, ", "))
}

/// A function's name as DuckDB prints it.
fn function_name(name: &str) -> String {
    match name.to_lowercase().as_str() {
        "coalesce" | "ifnull" => "COALESCE".to_owned(),
        keyword if KEYWORDS.split(' ').any(|known| known == keyword) => format!("\"{keyword}\""),
        plain => plain.to_owned(),
    }
}

/// Formats an expression as DuckDB prints it.
fn spell(sql: &Sql) -> String {
    let negated_if = |negated: &bool, text: String| if *negated { format!("(NOT {text})") } else { text };
    match sql {
        Sql::Nested(inner) => spell(inner),
        Sql::Identifier(name) => quoted(&name.value),
        Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
            format!("({})", list(chain(sql, op), &format!(" {op} ")))
        }
        Sql::BinaryOp { op: op @ BinaryOperator::StringConcat, .. } => {
            let operands = chain(sql, op);
            format!(
                "{}{} || {})",
                "(".repeat(operands.len() - 1),
                spell(operands[0]),
                list(operands[1..].iter().copied(), ") || ")
            )
        }
        Sql::BinaryOp { left, op: BinaryOperator::NotEq, right } => format!("({} != {})", spell(left), spell(right)),
        Sql::BinaryOp { left, op, right } => format!("({} {op} {})", spell(left), spell(right)),
        Sql::UnaryOp { op: UnaryOperator::Not, expr } => negated_if(&true, spell(expr)),
        Sql::UnaryOp { op, expr } if !matches!(**expr, Sql::Value(_)) => format!("({op}({}))", spell(expr)),
        Sql::IsNull(operand) => format!("({} IS NULL)", spell(operand)),
        Sql::IsNotNull(operand) => format!("({} IS NOT NULL)", spell(operand)),
        Sql::IsDistinctFrom(..) | Sql::IsNotDistinctFrom(..) => format!("({sql})"),
        Sql::InList { expr, list: items, negated } => {
            negated_if(negated, format!("({} IN ({}))", spell(expr), list(items, ", ")))
        }
        Sql::Between { expr, negated, low, high } => {
            negated_if(negated, format!("({} BETWEEN {} AND {})", spell(expr), spell(low), spell(high)))
        }
        Sql::Like { negated, expr, pattern, .. } | Sql::ILike { negated, expr, pattern, .. } => {
            let not = if *negated { "!" } else { "" };
            let any_case = if matches!(sql, Sql::ILike { .. }) { "*" } else { "" };
            format!("({} {not}~~{any_case} {})", spell(expr), spell(pattern))
        }
        Sql::Cast { kind, expr, data_type, .. } => {
            let ty =
                from_sql(data_type).map_or_else(|_| data_type.to_string(), |ty| name_in_plan(&ty).replace(',', ", "));
            format!("{}CAST({} AS {ty})", if *kind == CastKind::TryCast { "TRY_" } else { "" }, spell(expr))
        }
        Sql::Case { operand, conditions, else_result, .. } => {
            let when = |sql| {
                operand.as_ref().map_or_else(|| spell(sql), |operand| format!("({} = {})", spell(operand), spell(sql)))
            };
            let branches = conditions
                .iter()
                .map(|branch| format!(" WHEN ({}) THEN ({})", when(&branch.condition), spell(&branch.result)));
            format!(
                "CASE {} ELSE {} END",
                branches.collect::<String>(),
                else_result.as_deref().map_or("NULL".to_owned(), spell)
            )
        }
        Sql::Extract { field, expr, .. } => format!("date_part('{field}', {})", spell(expr)),
        Sql::Floor { expr, .. } => call("floor", [&**expr]),
        Sql::Ceil { expr, .. } => call("ceil", [&**expr]),
        Sql::Position { expr, r#in } => call("position", [&**r#in, expr]),
        Sql::Trim { expr, trim_where: None, trim_what: None, trim_characters } => {
            call("trim", [&**expr].into_iter().chain(trim_characters.iter().flatten()))
        }
        Sql::Substring { expr, substring_from, substring_for, shorthand, .. } => {
            let args = [Some(expr), substring_from.as_ref(), substring_for.as_ref()].into_iter().flatten();
            call(if *shorthand { "substr" } else { "substring" }, args.map(AsRef::as_ref))
        }
        Sql::TypedString(typed) => format!("CAST({} AS {})", typed.value, typed.data_type),
        Sql::Tuple(items) => call("row", items),
        Sql::Array(items) => call("list_value", &items.elem),
        Sql::Function(function) => spell_function(function),
        other => other.to_string(),
    }
}

/// Formats a function call, with its clauses, as DuckDB prints it.
fn spell_function(function: &Function) -> String {
    let FunctionArguments::List(args) = &function.args else { return function.to_string().to_lowercase() };
    let spelled = args.args.iter().filter_map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(sql)) => Some(spell(sql)),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => None,
        other => Some(other.to_string()),
    });
    let spelled = spelled.collect::<Vec<_>>().join(", ");
    let mut text = function_name(&function.name.to_string());
    if text == "count" && spelled.is_empty() && function.over.is_none() {
        text += "_star";
    }
    let distinct = args.duplicate_treatment.map_or(String::new(), |distinct| format!("{distinct} "));
    text +=
        &format!("({distinct}{spelled}{})", args.clauses.iter().map(|clause| format!(" {clause}")).collect::<String>());
    text.extend(function.filter.iter().map(|filter| format!(" FILTER (WHERE {})", spell(filter))));
    text.extend(function.over.iter().map(|over| format!(" OVER {over}")));
    text
}
