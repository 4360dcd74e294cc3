//! Finds the Ripples that the values of `--ripple` select.

use glob::{MatchOptions, Pattern};
use ripple_engine::{Error, ErrorKind, Result};

use super::{Definition, Ripple, schedule::ripple_graph};
use crate::{manifest::alternatives, names::same};

/// For each of `ponds`, which come Sources first, the names of the Ripples that `selectors` select. With no selector
/// that is all of them.
///
/// A selector is a Ripple's name or a glob, which may start with `pond.`. `+` before it adds all that those Ripples
/// read, and `+` after it all that reads them, in any of the Ponds.
pub fn select_ripples(selectors: &[String], ponds: &[Definition]) -> Result<Vec<Vec<String>>> {
    let ripples: Vec<_> = ponds.iter().flat_map(|pond| pond.ripples.iter().map(move |ripple| (pond, ripple))).collect();
    let mut selected = vec![selectors.is_empty(); ripples.len()];
    let graph = || ripple_graph(ponds).expect("`sources_first` refuses a cycle of Ripples");
    for selector in selectors {
        let pattern = selector.trim_start_matches('+').trim_end_matches('+');
        let named = matching(pattern, &ripples)?;
        let upstream = selector.starts_with('+').then(|| graph().with_ancestors(named.clone()));
        let downstream = selector.ends_with('+').then(|| graph().with_descendants(named.clone()));
        for marks in [Some(named), upstream, downstream].into_iter().flatten() {
            selected.iter_mut().zip(marks).for_each(|(selected, mark)| *selected |= mark);
        }
    }
    let mut selected = selected.into_iter();
    let names = |pond: &Definition| {
        let ripples = pond.ripples.iter().zip(&mut selected);
        ripples.filter(|(_, is_selected)| *is_selected).map(|(ripple, _)| ripple.name.clone()).collect()
    };
    Ok(ponds.iter().map(names).collect())
}

/// Marks the Ripples that `pattern` names. It is an error if there is none.
fn matching(pattern: &str, ripples: &[(&Definition, &Ripple)]) -> Result<Vec<bool>> {
    let glob = Pattern::new(&pattern.to_lowercase()).ok();
    let is_match = |name: &str| {
        same(name, pattern)
            || glob.as_ref().is_some_and(|glob| glob.matches_with(&name.to_lowercase(), MatchOptions::new()))
    };
    // Without this condition, `sales*` would select the whole Pond `sales`.
    let has_pond = pattern.contains('.');
    let is_named = |(pond, ripple): &(&Definition, &Ripple)| {
        is_match(&ripple.name) || (has_pond && is_match(&format!("{}.{}", pond.name, ripple.name)))
    };
    let named: Vec<_> = ripples.iter().map(is_named).collect();
    if named.contains(&true) {
        return Ok(named);
    }
    let known: Vec<_> = ripples.iter().map(|(_, ripple)| ripple.name.as_str()).collect();
    Err(Error::new(ErrorKind::Build, format!("there is no Ripple `{pattern}`{}", alternatives(pattern, &known))))
}
