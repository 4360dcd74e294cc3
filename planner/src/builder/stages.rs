//! Sorts a builder's steps into stages, and checks that their order is allowed.

use crate::{
    Error, Result,
    error::invalid,
    recipe::{Recipe, Root, Step},
    sql::limits,
};

/// A recipe's steps other than its joins, by the stage of the plan that they belong to. Each has its
/// [number](Recipe::numbered_steps).
#[derive(Default)]
pub(super) struct Stages<'a> {
    /// `filter`, `mutate` and `select`.
    pub shaping: Vec<(usize, &'a Step)>,
    pub along: Option<&'a str>,
    /// The one `aggregate` or `accumulate`.
    pub metrics: Option<(usize, &'a Step)>,
    /// `sql` and `frame`, each with the name of its input.
    pub queries: Vec<(usize, &'a Step, &'a str)>,
    /// The latest alias.
    alias: Option<&'a str>,
}

/// The name of the builder method that adds `step`.
pub(super) fn method(step: &Step) -> &'static str {
    match step {
        Step::Alias(_) => "alias",
        Step::Join { .. } => "join",
        Step::Filter(_) => "filter",
        Step::Mutate(_) => "mutate",
        Step::Select(_) => "select",
        Step::Aggregate { .. } => "aggregate",
        Step::Along(_) => "along",
        Step::Accumulate { .. } => "accumulate",
        Step::Sql(_) => "sql",
        Step::Frame(_) => "frame",
    }
}

impl<'a> Stages<'a> {
    /// Sorts the steps of `recipe`. An error carries the number of the step that caused it.
    pub fn of(recipe: &'a Recipe) -> Result<Self> {
        if recipe.steps.len() > 2 * limits::MAX_NESTING {
            let steps = recipe.steps.len();
            return Err(Error::Limit(format!(
                "this builder has {steps} steps; write part of it to a table and go on from that"
            )));
        }
        let mut stages = Self::default();
        for (number, step) in recipe.numbered_steps() {
            stages.add(&recipe.root, number, step).map_err(|error| error.in_step(number))?;
        }
        Ok(stages)
    }

    /// Puts `step` in its stage, unless it cannot follow the steps before it.
    fn add(&mut self, root: &Root, number: usize, step: &'a Step) -> Result<()> {
        let name = method(step);
        if let Some(last) = self.metrics.map(|(_, step)| method(step)) {
            return Err(invalid!(
                "`{name}` cannot follow `{last}`; write the result with `merge`, and chain `{name}` after that"
            ));
        }
        match step {
            Step::Alias(name) if name.is_empty() || name.contains('.') => {
                return Err(invalid!("`{name}` cannot be an alias: it needs at least one character, and no dot"));
            }
            Step::Alias(name) => self.alias = Some(name.as_str()),
            Step::Frame(_) => self.queries.push((number, step, "")),
            Step::Sql(_) => {
                let missing = || {
                    invalid!("`sql` needs a name for the rows so far; call `alias` first, and select FROM that name")
                };
                self.queries.push((number, step, self.alias.ok_or_else(missing)?));
            }
            _ if !self.queries.is_empty() || matches!(root, Root::Query { .. }) => {
                return Err(invalid!(
                    "`{name}` cannot follow a query; put it in the SQL, or write the result with a terminal and chain `{name}` after that"
                ));
            }
            Step::Join { .. } => {}
            Step::Filter(_) | Step::Mutate(_) | Step::Select(_) => self.shaping.push((number, step)),
            Step::Along(column) => self.along = Some(column),
            Step::Aggregate { .. } | Step::Accumulate { .. } => self.metrics = Some((number, step)),
        }
        Ok(())
    }
}

/// Refuses a right side of a join that does more than name and join sources.
pub(super) fn check_right_side(other: &Recipe) -> Result<()> {
    match (&other.root, other.steps.iter().find(|step| !matches!(step, Step::Alias(_) | Step::Join { .. }))) {
        (Root::Chained { table }, _) => Err(invalid!(
            "the builder that wrote `{table}` can only be the left side of a join; swap the sides, or use trickle(\"{table}\")"
        )),
        (Root::Query { .. }, _) => {
            Err(invalid!("a query cannot be the right side of a join; write it to a table, and join that"))
        }
        (_, Some(step)) => Err(invalid!(
            "the right side of a join cannot have its own `{}`; apply it to the joined result",
            method(step)
        )),
        _ => Ok(()),
    }
}
