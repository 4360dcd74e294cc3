//! Runs the `steps` of `pond.toml` as calls of the builder.

use ripple_engine::{Builder, Error, On, Pond, Result};

use crate::manifest::{BuilderStep, StepChain};

/// Runs `chain`. An error shows the step that caused it.
pub async fn run(pond: &Pond, chain: &StepChain) -> Result<()> {
    let mut builder = source(pond, chain);
    // Where each call on the builder is written, in the order that errors count them.
    let mut places = vec![&chain.location; 1 + usize::from(chain.alias.is_some())];
    for (step, location) in &chain.steps {
        let BuilderStep::Write(terminal) = step else {
            builder = apply(pond, builder, step);
            places.push(location);
            continue;
        };
        let locate =
            |error: Error| error.step().and_then(|step| places.get(step).copied()).unwrap_or(location).show(&error);
        builder = terminal.finish(builder).await.map_err(locate)?;
        places = vec![location];
    }
    Ok(())
}

/// Starts a builder from the table that `chain` reads first.
fn source(pond: &Pond, chain: &StepChain) -> Builder {
    let builder = chain.p.iter().fold(pond.trickle(&chain.reference), |builder, &p| builder.p(p));
    chain.alias.iter().fold(builder, |builder, alias| builder.alias(alias))
}

/// Adds one step that writes no table to `builder`.
fn apply(pond: &Pond, builder: Builder, step: &BuilderStep) -> Builder {
    match step.clone() {
        BuilderStep::Alias(name) => builder.alias(name),
        BuilderStep::Join { other, on, how } => {
            let right = other.steps.iter().fold(source(pond, &other), |right, (step, _)| apply(pond, right, step));
            builder.join(right, On::pairs(on), how)
        }
        BuilderStep::Filter(predicate) => builder.filter(predicate),
        BuilderStep::Mutate(columns) => builder.mutate(columns),
        BuilderStep::Select(list) => builder.select(list),
        BuilderStep::Aggregate { by, metrics } => builder.aggregate(by, metrics),
        BuilderStep::Along(column) => builder.along(column),
        BuilderStep::Accumulate { by, metrics } => builder.accumulate(by, metrics),
        BuilderStep::Sql(query) => builder.sql(query),
        BuilderStep::Write(_) => unreachable!("`run` takes the terminals, and the right side of a join has none"),
    }
}
