//! Playing the `steps` of `pond.toml` through the builder.

use ripple_engine::{Builder, Error, ErrorKind, On, Pond, Result};

use crate::manifest::{Chain, Location, Step};

pub async fn run(pond: &Pond, chain: &Chain) -> Result<()> {
    let mut builder = source(pond, chain);
    // The builder after each step since the last terminal.
    let mut trail = vec![(builder.clone(), &chain.location)];
    for (step, location) in &chain.steps {
        builder = match step {
            Step::Write(terminal) => match terminal.finish(builder).await {
                Ok(written) => {
                    trail.clear();
                    written
                }
                Err(error) => return Err(culprit(&error, trail).await.unwrap_or(location).show(&error)),
            },
            step => apply(pond, builder, step),
        };
        trail.push((builder.clone(), location));
    }
    Ok(())
}

/// The builder checks nothing until its terminal, so the step at fault is the first that fails alike on its own.
async fn culprit<'a>(error: &Error, trail: Vec<(Builder, &'a Location)>) -> Option<&'a Location> {
    if !matches!(error.kind(), ErrorKind::Build | ErrorKind::Limit) {
        return None;
    }
    for (builder, location) in trail {
        if builder.schema().await.is_err_and(|early| error.to_string().ends_with(&early.to_string())) {
            return Some(location);
        }
    }
    None
}

fn source(pond: &Pond, chain: &Chain) -> Builder {
    let builder = chain.p.iter().fold(pond.trickle(&chain.reference), |builder, &p| builder.p(p));
    chain.alias.iter().fold(builder, |builder, alias| builder.alias(alias))
}

fn apply(pond: &Pond, builder: Builder, step: &Step) -> Builder {
    match step.clone() {
        Step::Alias(name) => builder.alias(name),
        Step::Join { other, on, how } => {
            let right = other.steps.iter().fold(source(pond, &other), |right, (step, _)| apply(pond, right, step));
            builder.join(right, On::pairs(on), how)
        }
        Step::Filter(predicate) => builder.filter(predicate),
        Step::Mutate(columns) => builder.mutate(columns),
        Step::Select(list) => builder.select(list),
        Step::Aggregate { by, metrics } => builder.aggregate(by, metrics),
        Step::Along(column) => builder.along(column),
        Step::Accumulate { by, metrics } => builder.accumulate(by, metrics),
        Step::Sql(query) => builder.sql(query),
        Step::Write(_) => unreachable!("`run` takes the terminals, and the right side of a join has none"),
    }
}
