//! Which of several ways to spell a value a column uses: day or month first, decimal point or comma.

use std::fmt;

use crate::input::file::Place;

/// A value to show the user, and where it is.
#[derive(Debug, Clone)]
pub struct Witness {
    pub place: Place,
    value: String,
}

impl Witness {
    pub fn new(place: Place, value: &str) -> Self {
        const LONGEST: usize = 60;
        let value = match value.char_indices().nth(LONGEST) {
            Some((end, _)) => format!("{}…", &value[..end]),
            None => value.to_owned(),
        };
        Self { place, value }
    }

    pub fn value(&self) -> &str {
        &self.value
    }
}

impl fmt::Display for Witness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.value)
    }
}

/// How many of a column's values are of one kind.
#[derive(Debug, Default)]
pub struct Tally {
    fits: u64,
    misfits: u64,
    first_misfit: Option<Witness>,
}

impl Tally {
    /// Whether further values are worth trying. Counting goes on past a misfit, to tell a dirty column from a text one.
    pub fn is_open(&self) -> bool {
        self.misfits <= self.fits + 8
    }

    pub fn count(&mut self, fits: bool, witness: &impl Fn() -> Witness) {
        if fits {
            self.fits += 1;
        } else {
            self.misfits += 1;
            self.first_misfit.get_or_insert_with(witness);
        }
    }

    /// Whether every value is of this kind, and there is one.
    pub fn is_unanimous(&self) -> bool {
        self.fits > 0 && self.misfits == 0
    }

    /// The first of the few values that spoil a column of this kind.
    pub fn spoiler(&self) -> Option<&Witness> {
        self.first_misfit.as_ref().filter(|_| self.fits >= self.misfits)
    }

    /// The value that spoils the column, if there is only one.
    pub fn sole_spoiler(&self) -> Option<&Witness> {
        self.spoiler().filter(|_| self.misfits == 1)
    }
}

/// Why a column's spelling cannot be told.
pub enum Doubt<'a> {
    /// No one spelling reads both values.
    Mixed(&'a Witness, &'a Witness),
    /// Several read the whole column, and differ on this value.
    Ambiguous(&'a Witness),
}

/// The spellings `S` that a column's values have left possible.
#[derive(Debug)]
pub struct Spellings<S> {
    /// The values that some spelling reads.
    pub tally: Tally,
    /// Each spelling, and the first value that it alone, or not all, failed to read.
    candidates: Vec<(S, Option<Witness>)>,
    disputed: Option<Witness>,
}

impl<S: Copy + PartialEq> Spellings<S> {
    /// Tries only the `given` spelling if there is one, and otherwise `all`, of which there are at most three.
    pub fn new(given: Option<S>, all: &[S]) -> Self {
        let candidates = all.iter().filter(|&&spelling| given.is_none_or(|given| given == spelling));
        Self { tally: Tally::default(), candidates: candidates.map(|&s| (s, None)).collect(), disputed: None }
    }

    /// Tries each spelling on one value.
    pub fn observe<V: PartialEq>(&mut self, witness: &impl Fn() -> Witness, mut read: impl FnMut(S) -> Option<V>) {
        let readings: [_; 3] = std::array::from_fn(|index| read(self.candidates.get(index)?.0));
        let Some(first) = readings.iter().flatten().next() else { return self.tally.count(false, witness) };
        self.tally.count(true, witness);
        for ((_, refuted), reading) in self.candidates.iter_mut().zip(&readings) {
            match reading {
                None => _ = refuted.get_or_insert_with(witness),
                Some(reading) if reading != first => _ = self.disputed.get_or_insert_with(witness),
                Some(_) => {}
            }
        }
    }

    fn possible(&self) -> impl Iterator<Item = S> {
        self.candidates.iter().filter(|(_, refuted)| refuted.is_none()).map(|(spelling, _)| *spelling)
    }

    /// The spelling that this column proves, if it proves one.
    pub fn proven(&self) -> Option<S> {
        let mut possible = self.possible();
        possible.next().filter(|_| possible.next().is_none() && self.tally.is_unanimous())
    }

    /// A value that ruled some spelling out.
    pub fn proof(&self) -> Option<&Witness> {
        self.candidates.iter().find_map(|(_, refuted)| refuted.as_ref())
    }

    /// The column's spelling. `elsewhere` holds those that the file's other columns prove.
    pub fn settle(&self, elsewhere: &[S]) -> Result<S, Doubt<'_>> {
        let possible: Vec<_> = self.possible().collect();
        match (possible.as_slice(), &self.disputed) {
            (&[only], _) | (&[only, ..], None) => Ok(only),
            ([], _) => {
                let mut refuted = self.candidates.iter().filter_map(|(_, refuted)| refuted.as_ref());
                let first = refuted.next().expect("there is a candidate, and none is possible");
                Err(Doubt::Mixed(first, refuted.next().unwrap_or(first)))
            }
            (_, Some(disputed)) => match elsewhere {
                [first, rest @ ..] if possible.contains(first) && rest.iter().all(|other| other == first) => Ok(*first),
                _ => Err(Doubt::Ambiguous(disputed)),
            },
        }
    }
}
