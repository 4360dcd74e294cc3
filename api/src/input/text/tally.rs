//! Counting which of a column's values are of some kind, and which spellings read them.

use std::{fmt, marker::PhantomData, sync::Arc};

use crate::input::{
    file::Place,
    options::{DateOrder, DecimalMark},
};

/// A value to show the user, and where it is.
#[derive(Debug, Clone)]
pub struct Example(Arc<(Place, String)>);

impl Example {
    /// Keeps `value`, shortened if it is long.
    pub fn new(place: Place, value: &str) -> Self {
        const MAX_CHARS: usize = 60;
        let value = match value.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => format!("{}…", &value[..end]),
            None => value.to_owned(),
        };
        Self(Arc::new((place, value)))
    }

    pub fn place(&self) -> &Place {
        &self.0.0
    }

    pub fn value(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.value())
    }
}

/// Keeps the earlier of two examples.
pub fn keep_first(earlier: &mut Option<Example>, later: &Option<Example>) {
    if earlier.is_none() {
        earlier.clone_from(later);
    }
}

/// How many of a column's values are of one kind.
#[derive(Debug, Default, Clone)]
pub struct Tally {
    fits: u64,
    misfits: u64,
    pub first_misfit: Option<Example>,
}

impl Tally {
    /// Whether to try further values. Counting goes on after a few that do not fit, to tell a column with some bad
    /// values from a text column.
    pub fn is_worth_counting(&self) -> bool {
        self.misfits <= self.fits + 8
    }

    /// Counts one value, which `fits` this kind or does not.
    pub fn count(&mut self, fits: bool, example: &impl Fn() -> Example) {
        if fits {
            self.fits += 1;
        } else {
            self.misfits += 1;
            self.first_misfit.get_or_insert_with(example);
        }
    }

    /// Adds the counts of later rows.
    pub fn merge(&mut self, later: &Self) {
        self.fits += later.fits;
        self.misfits += later.misfits;
        keep_first(&mut self.first_misfit, &later.first_misfit);
    }

    /// Whether every value is of this kind, and there is one.
    pub fn all_fit(&self) -> bool {
        self.fits > 0 && self.misfits == 0
    }

    /// The first of the few values that are unlike the rest of a column of this kind.
    pub fn outlier(&self) -> Option<&Example> {
        self.first_misfit.as_ref().filter(|_| self.fits >= self.misfits)
    }

    /// The outlier, if there is only one.
    pub fn sole_outlier(&self) -> Option<&Example> {
        self.outlier().filter(|_| self.misfits == 1)
    }
}

/// One of the ways to write a kind of value, such as a decimal mark. There are at most three.
pub trait Spelling: Copy + PartialEq + 'static {
    const ALL: &[Self];
}

impl Spelling for DecimalMark {
    const ALL: &[Self] = &[Self::Point, Self::Comma];
}

impl Spelling for DateOrder {
    const ALL: &[Self] = &[Self::Dmy, Self::Mdy, Self::Ymd];
}

/// The spellings that a column's values have left possible.
#[derive(Debug, Clone)]
pub struct Spellings<S> {
    /// The values that some spelling reads.
    pub tally: Tally,
    /// The first value that two spellings read differently.
    pub ambiguous: Option<Example>,
    /// For each spelling, the first value that it cannot read and another can.
    counterexamples: [Option<Example>; 3],
    kind: PhantomData<S>,
}

impl<S> Default for Spellings<S> {
    fn default() -> Self {
        Self { tally: Tally::default(), ambiguous: None, counterexamples: Default::default(), kind: PhantomData }
    }
}

impl<S: Spelling> Spellings<S> {
    /// Tries each spelling on one value.
    pub fn observe<V: PartialEq>(&mut self, example: &impl Fn() -> Example, mut read: impl FnMut(S) -> Option<V>) {
        let readings: [_; 3] = std::array::from_fn(|index| read(*S::ALL.get(index)?));
        let Some(first) = readings.iter().flatten().next() else { return self.tally.count(false, example) };
        self.tally.count(true, example);
        for (counterexamples, reading) in self.counterexamples.iter_mut().zip(&readings).take(S::ALL.len()) {
            match reading {
                None => _ = counterexamples.get_or_insert_with(example),
                Some(reading) if reading != first => _ = self.ambiguous.get_or_insert_with(example),
                Some(_) => {}
            }
        }
    }

    /// Adds what later rows show.
    pub fn merge(&mut self, later: &Self) {
        self.tally.merge(&later.tally);
        keep_first(&mut self.ambiguous, &later.ambiguous);
        self.counterexamples
            .iter_mut()
            .zip(&later.counterexamples)
            .for_each(|(earlier, later)| keep_first(earlier, later));
    }

    /// The spellings that read every value.
    pub fn possible(&self) -> impl Iterator<Item = S> {
        S::ALL
            .iter()
            .zip(&self.counterexamples)
            .filter(|(_, counterexamples)| counterexamples.is_none())
            .map(|(spelling, _)| *spelling)
    }

    /// The spelling that this column proves, if it proves one.
    pub fn proven(&self) -> Option<S> {
        let mut possible = self.possible();
        possible.next().filter(|_| possible.next().is_none() && self.tally.all_fit())
    }

    /// A value that rules `spelling` out.
    pub fn counterexample(&self, spelling: S) -> Option<&Example> {
        S::ALL.iter().zip(&self.counterexamples).find(|(own, _)| **own == spelling)?.1.as_ref()
    }

    /// For each spelling that is ruled out, the value that does so.
    pub fn proofs(&self) -> impl Iterator<Item = &Example> {
        self.counterexamples.iter().flatten()
    }
}
