//! Scalar expressions.

use datafusion::logical_expr::Operator;
use sqlparser::ast::{
    self, AccessExpr, CastKind, CeilFloorKind, DateTimeField, Expr as Sql, Ident, Spanned, Subscript, TrimWhereField,
};

use super::{
    Binder, Context, collation, limits, literal::literal, respell::mark_of, same_name, shorthand::OPEN_END, unsupported,
};
use crate::{
    Error, Result,
    dialect::{
        Value,
        compare::compare,
        functions::{call, pattern::like, time},
        logic,
        types::{self, DOUBLE, INTERVAL},
    },
    error::invalid,
};

/// The functions that can be called without brackets. A column of the same name takes priority.
const BRACKETLESS_FUNCTIONS: [&str; 4] = ["current_date", "current_timestamp", "localtime", "localtimestamp"];

impl Binder<'_> {
    /// Binds an expression. An error says where in the SQL it arose.
    pub fn expr(&mut self, sql: &Sql, cx: &mut Context) -> Result<Value> {
        if let Sql::Nested(inner) = sql {
            return self.expr(inner, cx);
        }
        if self.expression_depth > limits::MAX_NESTING {
            return Err(limits::too_deep());
        }
        self.expressions += 1;
        limits::check_work(self.expressions, self.source_bytes)?;
        self.expression_depth += 1;
        let bound = self.bind(sql, cx);
        self.expression_depth -= 1;
        let value = bound.map_err(|error| self.with_position(error, sql))?;
        limits::check_expression(&value.expr, self.source_bytes)?;
        Ok(value)
    }

    /// Adds the position of `node` to an error that has none yet.
    pub(super) fn with_position(&mut self, error: Error, node: &impl Spanned) -> Error {
        if self.error_has_position || !matches!(error, Error::Invalid(_)) {
            return error;
        }
        let start = node.span().start;
        self.error_has_position = start.line > 0;
        if self.error_has_position {
            error.reworded(|text| format!("{text} (line {}, column {})", start.line, start.column))
        } else {
            error
        }
    }

    /// Binds each expression of `list`.
    pub(super) fn exprs<'s>(
        &mut self,
        list: impl IntoIterator<Item = &'s Sql>,
        cx: &mut Context,
    ) -> Result<Vec<Value>> {
        list.into_iter().map(|sql| self.expr(sql, cx)).collect()
    }

    /// Binds one node of the syntax tree. Call [`expr`](Self::expr) instead, which also checks the limits.
    fn bind(&mut self, sql: &Sql, cx: &mut Context) -> Result<Value> {
        if let Some(test) = self.collated_test(sql, cx)? {
            return Ok(test);
        }
        match sql {
            Sql::Collate { .. } => Err(collation::misplaced()),
            Sql::Identifier(name) => self.column(std::slice::from_ref(name), cx),
            Sql::CompoundIdentifier(parts) => self.column(parts, cx),
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, cx),
            Sql::Value(value) => literal(&value.value),
            Sql::TypedString(typed) => cast(literal(&typed.value.value)?, &typed.data_type, false),
            Sql::Interval(interval) => self.interval(interval, cx),
            Sql::Function(function) => self.function(function, None, cx),
            Sql::Cast { kind, expr, data_type, array: false, format: None } => {
                cast(self.expr(expr, cx)?, data_type, matches!(kind, CastKind::TryCast | CastKind::SafeCast))
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.expr(operand, cx)).transpose()?;
                let mut branches = Vec::new();
                for branch in conditions {
                    let when = match (&operand, self.expr(&branch.condition, cx)?) {
                        (Some(operand), candidate) => compare(operand.clone(), Operator::Eq, candidate)?,
                        (None, condition) => condition,
                    };
                    branches.push((when, self.expr(&branch.result, cx)?));
                }
                logic::case(branches, else_result.as_ref().map(|result| self.expr(result, cx)).transpose()?)
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_ref().map(|escape| literal(&escape.value)).transpose()?;
                if escape.as_ref().is_some_and(|escape| escape.ty.is_null()) {
                    return Value::null(&types::BOOLEAN);
                }
                let mut escape = escape.as_ref().and_then(Value::as_text).unwrap_or_default().chars();
                let (escape, None) = (escape.next(), escape.next()) else {
                    return Err(invalid!("ESCAPE takes one character"));
                };
                let ignore_case = matches!(sql, Sql::ILike { .. });
                like(self.expr(expr, cx)?, self.expr(pattern, cx)?, escape, ignore_case)?.negated_if(*negated)
            }
            Sql::SimilarTo { negated, expr, pattern, escape_char: None } => {
                call("regexp_full_match", self.exprs([&**expr, pattern], cx)?)?.negated_if(*negated)
            }
            Sql::AtTimeZone { timestamp, time_zone } => call("timezone", self.exprs([&**time_zone, timestamp], cx)?),
            Sql::Extract { field, expr, .. } => {
                call("date_part", [Value::literal(&*field_name(field)), self.expr(expr, cx)?])
            }
            Sql::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                call("ceil", [self.expr(expr, cx)?])
            }
            Sql::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                call("floor", [self.expr(expr, cx)?])
            }
            Sql::Position { expr, r#in } => call("strpos", self.exprs([&**r#in, expr], cx)?),
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                let mut args = vec![self.expr(expr, cx)?, self.or_constant(substring_from.as_deref(), 1, cx)?];
                args.extend(self.exprs(substring_for.as_deref(), cx)?);
                call("substr", args)
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "trim",
                };
                let args = [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten());
                call(name, self.exprs(args, cx)?)
            }
            Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => call(
                "overlay",
                self.exprs([&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()), cx)?,
            ),
            Sql::Array(list) => {
                let items = list.elem.iter().map(|item| self.unpacked(item, cx)).collect::<Result<Vec<_>>>()?;
                call("list_value", items.into_iter().flatten().map(|item| item.value).collect::<Vec<_>>())
            }
            Sql::Map(map) => {
                let keys = call("list_value", self.exprs(map.entries.iter().map(|entry| &*entry.key), cx)?)?;
                call("map", [keys, call("list_value", self.exprs(map.entries.iter().map(|entry| &*entry.value), cx)?)?])
            }
            Sql::Tuple(values) => call("row", self.exprs(values, cx)?),
            Sql::Dictionary(fields) => {
                self.spellings.extend(fields.iter().map(|field| field.key.value.clone()));
                let pair = |field: &ast::DictionaryField| {
                    Ok([Value::constant(&*field.key.value), self.expr(&field.value, cx)?])
                };
                call("struct_pack", fields.iter().map(pair).collect::<Result<Vec<_>>>()?.concat())
            }
            Sql::Subquery(_) | Sql::Exists { .. } | Sql::InSubquery { .. } | Sql::AnyOp { .. } | Sql::AllOp { .. } => {
                self.subquery(sql, cx)
            }
            _ => self.operator(sql, cx),
        }
    }

    /// Binds `sql`, or returns the constant `default` if it is absent.
    fn or_constant(&mut self, sql: Option<&Sql>, default: i64, cx: &mut Context) -> Result<Value> {
        sql.map_or(Ok(Value::constant(default)), |sql| self.expr(sql, cx))
    }

    /// Binds `column`, `table.column` or `pond.table.column`, followed by any struct fields.
    pub(super) fn column(&mut self, idents: &[Ident], cx: &mut Context) -> Result<Value> {
        let parts: Vec<_> = idents.iter().map(|part| part.value.as_str()).collect();
        let found = match cx.parameter(parts[0]) {
            Some(parameter) => Some((parameter, 1)),
            None => self.resolve(&parts, cx)?.map(|(column, used)| (cx.captured(column), used)),
        };
        match (found, idents) {
            (Some((value, used)), _) => parts[used..]
                .iter()
                .try_fold(value, |value, field| call("struct_extract", [value, Value::constant(*field)])),
            (None, [Ident { quote_style: None, value, .. }])
                if let Some(function) = BRACKETLESS_FUNCTIONS.iter().find(|function| same_name(function, value)) =>
            {
                call(function, [])
            }
            (None, [table]) if let Some(fields) = self.row_of(&table.value, cx)? => {
                Ok(cx.captured(call("struct_pack", fields)?))
            }
            (None, [Ident { quote_style: Some('"'), value, .. }]) => {
                Err(cx.input.no_such_column(&[], value).reworded(|text| format!("{text} (text goes in single quotes)")))
            }
            (None, _) => Err(cx.input.no_such_column(&parts[..parts.len() - 1], parts[parts.len() - 1])),
        }
    }

    /// Finds the column that the first of `parts` name, in the nearest query that has one. Also returns how many parts
    /// were used.
    fn resolve(&self, parts: &[&str], cx: &Context) -> Result<Option<(Value, usize)>> {
        for outer in [None].into_iter().chain(self.enclosing.iter().rev().map(Some)) {
            for used in (1..=parts.len().min(3)).rev() {
                let table = &parts[..used - 1];
                let name = parts[used - 1];
                let value = match outer {
                    None => cx.find(table, name)?,
                    Some(query) => self.find_in(query, table, name)?,
                };
                if let Some(value) =
                    value.filter(|value| used == parts.len() || value.ty.is_nested() || value.ty == types::JSON)
                {
                    return Ok(Some((value, used)));
                }
            }
        }
        Ok(None)
    }

    /// `x[1]`, `x[1:2]`, `x.field` and `x.function(…)`.
    fn access(&mut self, root: &Sql, mut chain: &[AccessExpr], cx: &mut Context) -> Result<Value> {
        let mut value = match root {
            Sql::Identifier(first) => {
                let mut parts = vec![first.clone()];
                while let [AccessExpr::Dot(Sql::Identifier(part)), rest @ ..] = chain {
                    parts.push(part.clone());
                    chain = rest;
                }
                self.column(&parts, cx)?
            }
            _ => self.expr(root, cx)?,
        };
        for step in chain {
            value = match step {
                AccessExpr::Dot(Sql::Identifier(field)) => {
                    call("struct_extract", [value, Value::constant(&*field.value)])?
                }
                AccessExpr::Dot(Sql::Function(function)) => self.function(function, Some(value), cx)?,
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    call("list_extract", [value, self.expr(index, cx)?])?
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                    let step = self.exprs(stride, cx)?;
                    let backwards = step.first().map(|step| compare(step.clone(), Operator::Lt, Value::literal(0)));
                    let backwards = backwards.transpose()?.unwrap_or(Value::constant(false));
                    let mut args = vec![value];
                    for (bound, end) in [(lower_bound, 1_i64), (upper_bound, -1)] {
                        args.push(match bound.as_ref().filter(|bound| mark_of(bound) != Some(OPEN_END)) {
                            Some(bound) => self.expr(bound, cx)?,
                            None => logic::case(
                                vec![(backwards.clone(), Value::constant(-end))],
                                Some(Value::constant(end)),
                            )?,
                        });
                    }
                    call("list_slice", [args, step].concat())?
                }
                other => return Err(unsupported(other)),
            };
            limits::check_expression(&value.expr, self.source_bytes)?;
        }
        Ok(value)
    }

    /// Binds `INTERVAL 'text'` or `INTERVAL amount unit`.
    fn interval(&mut self, interval: &ast::Interval, cx: &mut Context) -> Result<Value> {
        if interval.last_field.is_some() {
            return Err(unsupported(interval));
        }
        let amount = self.expr(&interval.value, cx)?;
        let Some(unit) = &interval.leading_field else { return amount.cast(&INTERVAL) };
        let function = match field_name(unit).trim_end_matches('s') {
            "century" | "centurie" => "to_centuries".to_owned(),
            "millennium" | "millenium" | "millennia" => "to_millennia".to_owned(),
            unit => format!("to_{unit}s"),
        };
        if matches!(function.as_str(), "to_seconds" | "to_milliseconds") || amount.ty.is_integer() {
            return call(&function, [amount]);
        }
        call(&function, [call("trunc", [amount.cast(&DOUBLE)?])?.cast(&types::BIGINT)?])
    }
}

/// `CAST`, or if `lenient`, `TRY_CAST`.
fn cast(value: Value, to: &ast::DataType, lenient: bool) -> Result<Value> {
    let convert = |value: Value, ty| if lenient { value.try_cast(&ty) } else { value.cast(&ty) };
    match (to, types::timestamp_unit(to)) {
        // An array of a fixed length becomes a list, once that length is checked.
        (ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(item, Some(length))), _) => {
            let list = convert(value, types::list_of(types::from_sql(item)?))?;
            let misfits = compare(call("array_length", [list.clone()])?, Operator::NotEq, Value::constant(*length))?;
            match lenient {
                true => logic::case(vec![(misfits.not()?, list)], None),
                false => logic::refuse(misfits, &format!("only a list of {length} items can be cast to {to}"), list),
            }
        }
        (_, Some(unit)) => time::rounded(convert(value, types::TIMESTAMP)?, unit),
        _ => convert(value, types::from_sql(to)?),
    }
}

/// The lower-case name of a date part, such as `year`.
fn field_name(field: &DateTimeField) -> String {
    match field {
        DateTimeField::Custom(name) => name.value.to_lowercase(),
        known => known.to_string().to_lowercase(),
    }
}
