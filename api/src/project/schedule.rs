//! The order in which several Ponds run.
//!
//! Ponds may read each other if no Ripple reads its own result, as the schemas of a dbt project often do. They then take
//! turns, and each commits once in every pass in which it has Ripples.

use ripple_engine::{Error, ErrorKind, Result};

use super::{Definition, Ripple, graph::Graph};
use crate::{
    manifest,
    names::{TableRef, same},
};

/// One run of a Pond.
#[derive(Debug)]
pub struct Turn<'a> {
    pub pond: &'a Definition,
    /// The names of the Ripples to run.
    pub only: Vec<String>,
}

/// Puts each Pond after those of its Sources that are among `ponds`, unless they read each other.
pub fn sources_first(ponds: Vec<Definition>) -> Result<Vec<Definition>> {
    let fail = |message| Error::new(ErrorKind::Build, message);
    for (index, pond) in ponds.iter().enumerate() {
        if let Some(other) = ponds[..index].iter().find(|other| same(&other.name, &pond.name)) {
            let [one, other] = [other, pond].map(|pond| pond.dir.join(manifest::FILE_NAME).display().to_string());
            let name = &pond.name;
            return Err(fail(format!("both {one} and {other} define the Pond `{name}`; name one of them")));
        }
    }
    let graph = match Graph::new(links(&ponds, Definition::has_source)) {
        Ok(graph) => graph,
        Err(cycle) if !can_take_turns(&ponds) => {
            let names: Vec<_> = cycle.iter().map(|&index| ponds[index].name.as_str()).collect();
            return Err(fail(format!("these Ponds are each other's Sources: {}; break the cycle", names.join(" -> "))));
        }
        Err(_) => {
            let upstream = upstream(&ponds);
            let before = |pond: usize| {
                (0..ponds.len()).filter(|&other| upstream[pond][other] && !upstream[other][pond]).collect()
            };
            Graph::new((0..ponds.len()).map(before).collect()).expect("the links within each cycle are left out")
        }
    };
    let mut ponds: Vec<_> = ponds.into_iter().map(Some).collect();
    Ok(graph.order().iter().filter_map(|&index| ponds[index].take()).collect())
}

/// The runs that bring `ponds` up to date, which come from [`sources_first`]. `selected` has the names of each one's
/// Ripples to run.
pub fn turns<'a>(ponds: &'a [Definition], selected: &[Vec<String>]) -> Vec<Turn<'a>> {
    let upstream = upstream(ponds);
    let is_one_cycle = |one: usize, other: usize| upstream[one][other] && upstream[other][one];
    let ripples: Vec<_> = numbered(ponds).collect();
    let graph = ripple_graph(ponds).expect("`sources_first` refuses a cycle of Ripples");
    // The dbt adapter places checks by this rule too, in `checks.py`.
    let mut passes = vec![0; ripples.len()];
    for &ripple in graph.order() {
        let pond = ripples[ripple].0;
        let parents = graph.parents(ripple).iter().filter(|&&parent| is_one_cycle(pond, ripples[parent].0));
        let earliest = parents.map(|&parent| passes[parent] + usize::from(ripples[parent].0 != pond)).max();
        passes[ripple] = earliest.unwrap_or(0);
    }

    let mut turns = Vec::new();
    for (index, pond) in ponds.iter().enumerate() {
        // The Ponds of a cycle run where the last of them stands, since the Sources of them all are done by then.
        let place = (index..ponds.len()).rfind(|&other| is_one_cycle(index, other)).unwrap_or(index);
        let own = ripples.iter().zip(&passes).filter(|((of, _), _)| *of == index);
        let mut own: Vec<_> = own.map(|((_, ripple), pass)| (*pass, &ripple.name)).collect();
        own.retain(|(_, name)| selected[index].contains(name));
        own.sort_by_key(|(pass, _)| *pass);
        if own.is_empty() {
            turns.push(((place, 0), Turn { pond, only: Vec::new() }));
        }
        for together in own.chunk_by(|one, other| one.0 == other.0) {
            let only = together.iter().map(|(_, name)| (*name).clone()).collect();
            turns.push(((place, together[0].0), Turn { pond, only }));
        }
    }
    turns.sort_by_key(|(when, _)| *when);
    turns.into_iter().map(|(_, turn)| turn).collect()
}

/// The Ripples of all `ponds`, numbered in order, each after those that it waits for or reads from. It fails on a cycle.
pub(super) fn ripple_graph(ponds: &[Definition]) -> Result<Graph, Vec<usize>> {
    let firsts: Vec<usize> =
        (0..ponds.len()).map(|at| ponds[..at].iter().map(|pond| pond.ripples.len()).sum()).collect();
    let mut parents: Vec<Vec<usize>> = Vec::new();
    for (index, pond) in ponds.iter().enumerate() {
        let writer_in_source = |table: &String| {
            let name = TableRef::parse(table).pond.filter(|name| !same(name, &pond.name))?;
            let source = ponds.iter().position(|source| same(&source.name, name))?;
            Some(firsts[source] + ponds[source].writer_of(table)?)
        };
        for (at, ripple) in pond.ripples.iter().enumerate() {
            let own = pond.graph.parents(at).iter().map(|parent| firsts[index] + parent);
            parents.push(own.chain(ripple.reads.iter().filter_map(writer_in_source)).collect());
        }
    }
    Graph::new(parents)
}

/// Whether Ponds that are each other's Sources do read each other, and in an order that can be seen from their SQL.
fn can_take_turns(ponds: &[Definition]) -> bool {
    let reads = |pond: &Definition, source: &str| {
        let of_ripples = pond.ripples.iter().flat_map(|ripple| &ripple.reads);
        let mut tables = of_ripples.chain(pond.checks.iter().flat_map(|check| &check.reads));
        tables.any(|table| TableRef::parse(table).pond.is_some_and(|name| same(name, source)))
    };
    let upstream = upstream(ponds);
    let is_in_cycle =
        |pond: usize| (0..ponds.len()).any(|other| other != pond && upstream[pond][other] && upstream[other][pond]);
    Graph::new(links(ponds, reads)).is_err()
        && ripple_graph(ponds).is_ok()
        && !numbered(ponds).any(|(pond, ripple)| ripple.is_function() && is_in_cycle(pond))
}

/// Every Ripple, with the number of its Pond.
fn numbered(ponds: &[Definition]) -> impl Iterator<Item = (usize, &Ripple)> {
    ponds.iter().enumerate().flat_map(|(index, pond)| pond.ripples.iter().map(move |ripple| (index, ripple)))
}

/// For each Pond, the others to whose name it `is_linked`.
fn links(ponds: &[Definition], is_linked: impl Fn(&Definition, &str) -> bool) -> Vec<Vec<usize>> {
    let of = |(index, pond): (usize, &Definition)| {
        (0..ponds.len()).filter(|&other| other != index && is_linked(pond, &ponds[other].name)).collect()
    };
    ponds.iter().enumerate().map(of).collect()
}

/// For each Pond, marks itself, its Sources, their Sources and so on.
fn upstream(ponds: &[Definition]) -> Vec<Vec<bool>> {
    let sources = links(ponds, Definition::has_source);
    let of = |pond: usize| {
        let mut marked = vec![false; ponds.len()];
        let mut waiting = vec![pond];
        while let Some(next) = waiting.pop() {
            if !std::mem::replace(&mut marked[next], true) {
                waiting.extend(&sources[next]);
            }
        }
        marked
    };
    (0..ponds.len()).map(of).collect()
}
