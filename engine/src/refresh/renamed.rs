//! Lets an output keep its state when its definition was edited only to follow a renamed source.

use std::collections::HashMap;

use ripple_planner::{
    Plan,
    circuit::{self, Lowered},
};
use ripple_storage::{TableView, manifest::Output};

use crate::{Result, source::BoundPlan};

/// `previous` as it would be if its sources had always had their present names. It is `None` if no source was renamed,
/// or if the definition differs in anything else. `definition` is the fingerprint to store for `bound`.
pub(super) fn follow_renames(
    previous: &Output,
    stored: &TableView,
    bound: &BoundPlan,
    definition: &str,
) -> Result<Option<Output>> {
    let mut former_names = HashMap::new();
    let mut positions = Vec::new();
    for (name, source) in &bound.sources {
        if let Some((former, position)) = source.last_read(&previous.sources).filter(|(former, _)| former != name) {
            former_names.insert(name.clone(), former);
            positions.push((name.clone(), position));
        }
    }
    let Some((old_text, old_options)) = previous.definition.split_once(' ').filter(|_| !positions.is_empty()) else {
        return Ok(None);
    };
    let plan = &bound.plan;
    let as_before = plan.bound_fingerprint_with(|name| former_names.get(&name).cloned().unwrap_or(name))?;
    let has_same_options = definition.split_once(' ').is_some_and(|(_, options)| options == old_options);
    if previous.plan != Some(as_before) || !has_same_options || stored.pk() != plan.pk {
        return Ok(None);
    }

    // A circuit's fingerprint includes that of the definition's text.
    let mut old_plan = Plan::clone(plan);
    old_text.clone_into(&mut old_plan.fingerprint);
    let has_same_operators = previous.circuit.is_some() && previous.circuit == circuit_fingerprint(&old_plan)?;
    let mut sources = previous.sources.clone();
    sources.retain(|name, _| !former_names.values().any(|former| former == name));
    sources.extend(positions);
    Ok(Some(Output {
        definition: definition.to_owned(),
        plan: Some(plan.bound_fingerprint.clone()),
        circuit: if has_same_operators { circuit_fingerprint(plan)? } else { None },
        sources,
        ..previous.clone()
    }))
}

fn circuit_fingerprint(plan: &Plan) -> Result<Option<String>> {
    Ok(match circuit::lower(plan)? {
        Lowered::Circuit(circuit) => Some(circuit.fingerprint),
        Lowered::NotIncremental(_) => None,
    })
}
