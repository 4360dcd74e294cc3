//! The `FROM` clause.

use std::sync::Arc;

use datafusion::{common::TableReference, datasource::provider_as_source, logical_expr::LogicalPlanBuilder};
use sqlparser::ast::{self, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor, TableWithJoins};

use super::{
    Binder, Clause, Context, Relation, limits, same_name,
    table_function::TableFunction,
    table_operator::{DESCRIBE, PIVOT, SUMMARIZE, TABLESAMPLE, TableOperator, UNPIVOT, USING_SAMPLE},
    tables_read::file_named,
    unsupported,
};
use crate::{
    PlanSource, Result,
    catalog::SourceTable,
    determinism::{drawn_twice, draws_values},
    error::invalid,
    recipe::{How, TableRef},
};

/// The parts of a dotted name, without their quotes.
pub(super) fn name_parts(name: &ObjectName) -> Vec<&str> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect()
}

impl Relation {
    /// Applies `AS alias(a, b, …)`: puts the visible columns under that table name, and renames as many as it lists.
    pub(super) fn aliased(mut self, alias: &TableAlias) -> Result<Self> {
        self.columns.retain(|column| !column.hidden);
        if alias.columns.len() > self.columns.len() {
            return Err(invalid!(
                "`{}` names {} columns, but has {}",
                alias.name,
                alias.columns.len(),
                self.columns.len()
            ));
        }
        self.columns.iter_mut().zip(&alias.columns).for_each(|(column, new)| column.name.clone_from(&new.name.value));
        self.columns.iter_mut().for_each(|column| column.table = vec![alias.name.value.clone()]);
        self.number_repeats();
        Ok(self)
    }
}

impl Binder<'_> {
    /// Reads one of the catalog's tables or views.
    pub fn scan(&mut self, reference: TableRef) -> Result<Relation> {
        let home = self.open_views.last().map(|view| view.pond.clone());
        let reference = home.as_deref().map_or(reference, |pond| reference.qualified(pond));
        if let Some(view) = self.catalog.view(reference)? {
            return self.read_view(view);
        }
        self.read(self.catalog.table(reference)?)
    }

    /// Adds `table` to the plan's sources, and reads it.
    fn read(&mut self, table: Arc<SourceTable>) -> Result<Relation> {
        let p = self.p.unwrap_or(1.0);
        let has_default_p = self.p.is_none();
        match self.sources.iter_mut().find(|known| known.table.pond == table.pond && known.table.table == table.table) {
            Some(known) => {
                known.p = known.p.min(p);
                known.has_default_p |= has_default_p;
            }
            None => self.sources.push(PlanSource { table: Arc::clone(&table), p, has_default_p }),
        }
        let reference = TableReference::partial(table.pond.as_str(), table.table.as_str());
        let scan = LogicalPlanBuilder::scan(reference, provider_as_source(table.clone()), None)?.build()?;
        let relation = self.compute(Relation::of(scan).with_hugeints(&table.hugeint_columns)?)?;
        let mut relation = self.requalified(relation, &table.table)?;
        relation.columns.iter_mut().for_each(|column| column.table = vec![table.pond.clone(), table.table.clone()]);
        relation.key_width = table.pk.iter().max().map(|last| last + 1);
        Ok(relation)
    }

    /// Binds a `FROM` clause, whose comma-separated entries are cross joined.
    pub(super) fn from(&mut self, tables: &[TableWithJoins]) -> Result<Relation> {
        if tables.iter().map(|table| 1 + table.joins.len()).sum::<usize>() > limits::MAX_NESTING {
            return Err(limits::too_deep());
        }
        let Some((first, rest)) = tables.split_first() else { return Ok(Relation::unit()) };
        if let Some(sample) = TableOperator::of(&first.relation).filter(|operator| operator.kind() == USING_SAMPLE) {
            return self.from(rest).and_then(|rows| self.sample(rows, &sample));
        }
        let first = self.factor(&first.relation).and_then(|relation| self.joins(relation, &first.joins))?;
        rest.iter().try_fold(first, |left, table| {
            // A comma binds less tightly than JOIN. That matters only for RIGHT, FULL, USING and NATURAL joins.
            if table.joins.iter().any(|join| {
                matches!(
                    kind(join),
                    Ok((How::Right | How::Full, _) | (_, JoinConstraint::Using(_) | JoinConstraint::Natural))
                )
            }) {
                let right = self.lateral_to(&left, |binder| binder.from(std::slice::from_ref(table)))?;
                return left.join(right, How::Inner, &[], None);
            }
            let crossed = self.join(left, &table.relation, How::Inner, &JoinConstraint::None, false)?;
            self.joins(crossed, &table.joins)
        })
    }

    /// Applies `joins` to `first`, from left to right.
    fn joins(&mut self, first: Relation, joins: &[ast::Join]) -> Result<Relation> {
        joins.iter().try_fold(first, |left, join| {
            let (how, constraint) = kind(join)?;
            self.join(left, &join.relation, how, constraint, join.global)
        })
    }

    /// Binds `factor` and joins it to `left`.
    fn join(
        &mut self,
        left: Relation,
        factor: &TableFactor,
        how: How,
        constraint: &JoinConstraint,
        as_of: bool,
    ) -> Result<Relation> {
        if let (How::Inner, JoinConstraint::None, Some(function)) = (how, constraint, TableFunction::of(factor)) {
            return self.table_function(left, &function).map_err(|error| self.with_position(error, factor));
        }
        if as_of && matches!(how, How::Right | How::Full) {
            return Err(invalid!("an ASOF JOIN cannot keep its right side's rows; write ASOF JOIN or ASOF LEFT JOIN"));
        }
        let right = self.lateral_to(&left, |binder| binder.factor(factor))?;
        let names: Vec<&str> = match constraint {
            JoinConstraint::On(sql) => {
                let both = left.clone().join(right.clone(), How::Inner, &[], None)?;
                let condition = self.condition(sql, &mut Context::new(&both, Clause::Row("ON")))?;
                let (right, condition) =
                    if as_of { self.as_of_range(&left, right, condition.expr)? } else { (right, condition.expr) };
                return left.join(right, how, &[], Some(condition));
            }
            JoinConstraint::None => vec![],
            JoinConstraint::Using(names) => names.iter().flat_map(name_parts).collect(),
            JoinConstraint::Natural => {
                let is_shared = |name: &&str| right.visible().any(|column| same_name(&column.name, name));
                let shared: Vec<_> = left.visible().map(|column| column.name.as_str()).filter(is_shared).collect();
                if shared.is_empty() {
                    return Err(invalid!("the sides of this NATURAL JOIN share no column; use CROSS JOIN or ON"));
                }
                shared
            }
        };
        let find = |side: &Relation, name| side.find(&[], name)?.ok_or_else(|| side.no_such_column(&[], name));
        let keys =
            names.into_iter().map(|name| Ok((find(&left, name)?, find(&right, name)?))).collect::<Result<Vec<_>>>();
        let keys =
            keys.map_err(|error| self.with_position(error.reworded(|text| format!("in USING: {text}")), factor))?;
        if as_of { self.as_of_join_using(left, right, how, &keys) } else { left.join(right, how, &keys, None) }
    }

    /// Binds one item of `FROM`: a table, file, subquery, table function, bracketed join or table operator.
    fn factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        if let Some(function) = TableFunction::of(factor) {
            return self.table_function(Relation::unit(), &function).map_err(|error| self.with_position(error, factor));
        }
        let (relation, alias) = match factor {
            TableFactor::Table { alias, .. } if let Some(path) = file_named(factor) => (self.file(&path)?, alias),
            TableFactor::Table { name, alias, sample: None, with_ordinality: false, with_hints, .. }
                if with_hints.is_empty() =>
            {
                (self.table(name)?, alias)
            }
            TableFactor::Derived { subquery, alias, sample: None, .. } => {
                let mut relation = self.query(subquery)?;
                relation.number_repeats();
                (relation, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.from(std::slice::from_ref(table_with_joins))?, alias)
            }
            _ if let Some(operator) = TableOperator::of(factor) => (self.table_operator(&operator)?, operator.alias),
            other => return Err(self.with_position(unsupported(other), other)),
        };
        match alias {
            Some(alias) => relation.aliased(alias),
            None => Ok(relation),
        }
    }

    fn table_operator(&mut self, operator: &TableOperator) -> Result<Relation> {
        let rows = self.factor(operator.table)?;
        match operator.kind() {
            PIVOT => self.pivot(&rows, operator),
            UNPIVOT => self.unpivot(&rows, operator),
            DESCRIBE => self.describe(&rows),
            SUMMARIZE => self.summarize(&rows),
            TABLESAMPLE => self.sample(rows, operator),
            other => Err(unsupported(other)),
        }
    }

    /// Reads a file. Its name without the folder and the endings is its alias.
    fn file(&mut self, path: &str) -> Result<Relation> {
        let table = self.catalog.file(path).filter(|_| self.open_views.is_empty()).ok_or_else(|| {
            invalid!(
                "only `ripple-run query` can read a file such as '{path}'; here, load a file as a table, and read that"
            )
        })?;
        let mut rows = self.read(table)?;
        let stem = path.rsplit(['/', '\\']).next().and_then(|name| name.split('.').next()).unwrap_or(path);
        rows.columns.iter_mut().for_each(|column| column.table = vec![stem.to_owned()]);
        Ok(rows)
    }

    /// Binds a table's name, which may be a `WITH` query or a table of the catalog.
    fn table(&mut self, name: &ObjectName) -> Result<Relation> {
        match name_parts(name)[..] {
            [table] => match self.ctes.iter().rfind(|(known, _)| same_name(known, table)).cloned() {
                Some((name, relation)) => {
                    let first = relation.plan.schema().columns().into_iter().next();
                    if draws_values(&relation.plan) && first.is_some_and(|first| !self.volatile_ctes_read.insert(first))
                    {
                        return Err(drawn_twice(&format!("`{name}`"), "read it once, or write it to a table first"));
                    }
                    self.requalified(relation, &name)
                }
                None => self.scan(TableRef { pond: None, table }),
            },
            [pond, table] => self.scan(TableRef::new(pond, table)),
            _ => Err(invalid!("`{name}` is not a table's name; write `pond.table`")),
        }
    }
}

/// The kind and the condition of `join`.
fn kind(join: &ast::Join) -> Result<(How, &JoinConstraint)> {
    let (how, constraint) = match &join.join_operator {
        JoinOperator::CrossJoin(constraint) => return Ok((How::Inner, constraint)),
        JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (How::Inner, constraint),
        JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (How::Left, constraint),
        JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => (How::Right, constraint),
        JoinOperator::FullOuter(constraint) => (How::Full, constraint),
        JoinOperator::Semi(constraint) | JoinOperator::LeftSemi(constraint) => (How::Semi, constraint),
        JoinOperator::Anti(constraint) | JoinOperator::LeftAnti(constraint) => (How::Anti, constraint),
        _ => return Err(unsupported(join)),
    };
    if *constraint == JoinConstraint::None {
        return Err(invalid!("`{}` needs ON or USING; or write CROSS JOIN", join.to_string().trim()));
    }
    Ok((how, constraint))
}
