//! `UNPIVOT`, which becomes a union with one branch for each of its entries.

use datafusion::logical_expr::Operator;
use sqlparser::ast::{Expr as Sql, Ident, SelectItem, Value as Literal};

use super::{
    Binder, Clause, Context, Named, Relation,
    naming::default_name,
    pivot::{row_of, unused_columns},
    table_operator::{INCLUDE_NULLS, NAME, TableOperator, VALUE, parts},
};
use crate::{
    Result,
    dialect::{Value, coerce::common_type, logic::connect},
    error::invalid,
};

/// The name of the column of `rows` that equals `value`, or else the names of all columns that `value` reads.
fn names_read(rows: &Relation, value: &Value) -> Vec<String> {
    if let Some(column) = rows.visible().find(|column| column.value == *value) {
        return vec![column.name.clone()];
    }
    let read = value.expr.column_refs();
    let columns = rows.visible().filter(|column| !read.is_disjoint(&column.value.expr.column_refs()));
    columns.map(|column| column.name.clone()).collect()
}

impl Binder<'_> {
    /// Binds an `UNPIVOT` of `rows`.
    pub(super) fn unpivot(&mut self, rows: &Relation, operator: &TableOperator) -> Result<Relation> {
        let names = [NAME, VALUE].into_iter().flat_map(|mark| operator.section(mark).unwrap_or_default());
        let names = names.map(|entry| Ok(default_name(parts(entry)?.0))).collect::<Result<Vec<_>>>()?;
        let mut entries = Vec::new();
        for entry in operator.sections[0].1 {
            entries.extend(self.unpivoted(rows, entry)?);
        }
        if entries.is_empty() || entries.iter().any(|(_, values)| 1 + values.len() != names.len()) {
            return Err(invalid!("UNPIVOT needs entries, each with one column for each name of its values"));
        }
        for at in 0..names.len() - 1 {
            common_type(entries.iter().map(|(_, values)| &values[at]), "UNPIVOT")?;
        }
        let used: Vec<_> = entries.iter().flat_map(|(_, values)| values).map(|value| &value.expr).collect();
        let kept = unused_columns(rows, &used);
        let side = |(label, values): &(String, Vec<Value>)| {
            self.spellings.push(label.clone());
            let added = names.iter().zip([Value::constant(label.as_str())].into_iter().chain(values.clone()));
            let columns = kept.iter().cloned().chain(added.map(|(name, value)| Named::new(name, value)));
            let side = Relation::new(rows.plan.clone(), columns.collect());
            match operator.section(INCLUDE_NULLS) {
                Some(_) => Ok(side),
                None => side.filter(connect(Operator::And, values.iter().map(Value::is_not_null).collect())?),
            }
        };
        let sides = entries.iter().map(side).collect::<Result<_>>()?;
        let mut result = self.union_all(sides)?;
        result.number_repeats();
        Ok(result)
    }

    /// The label and the values of one entry, or of each that its `*` or `COLUMNS(…)` stands for.
    fn unpivoted(&mut self, rows: &Relation, entry: &SelectItem) -> Result<Vec<(String, Vec<Value>)>> {
        let cx = &mut Context::new(rows, Clause::Row("UNPIVOT"));
        let each =
            |columns: Vec<Named>| Ok(columns.into_iter().map(|column| (column.name, vec![column.value])).collect());
        let Ok((sql, alias)) = parts(entry) else { return each(self.select_list(std::slice::from_ref(entry), cx)?) };
        if let Some(columns) = self.for_each_column(sql, cx)? {
            return each(columns);
        }
        let mut values = Vec::new();
        for sql in row_of(sql) {
            values.push(match sql {
                Sql::Value(text) if let Literal::SingleQuotedString(name) = &text.value => {
                    self.column(&[Ident::new(name)], cx)?
                }
                _ => self.expr(sql, cx)?,
            });
        }
        // An expression is labelled with the column that it reads.
        let read: Vec<_> = values.iter().map(|value| names_read(rows, value)).collect();
        match alias {
            Some(alias) => Ok(vec![(alias.to_owned(), values)]),
            None if read.iter().all(|names| names.len() == 1) => Ok(vec![(read.concat().join("_"), values)]),
            None => Err(invalid!(
                "each entry of UNPIVOT needs a label unless it reads exactly one column; write `{sql} AS label`"
            )),
        }
    }
}
