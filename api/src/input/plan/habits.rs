//! Which decimal mark, or which order of day and month, each file's values have.
//!
//! The nearest evidence wins: the user's flag, the column's own values, the file's other columns, the same column in
//! files that are written alike, and last any column in such files. Files of earlier loads count like those of this one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::input::text::tally::{Spelling, Spellings};

/// The kind of file that a column is in.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// With its delimiter.
    Csv(char),
    Json,
    Sheet,
    /// Parquet or Arrow.
    Typed,
}

/// The marks of the program that wrote some values. Values in unlike styles are no evidence for each other.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Style {
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date_separator: Option<char>,
    /// Whether dates have `01` or `1`, if that shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pads_dates: Option<bool>,
}

impl Style {
    fn is_like(self, other: Self) -> bool {
        (self.origin, self.date_separator) == (other.origin, other.date_separator)
            && self.pads_dates.zip(other.pads_dates).is_none_or(|(own, other)| own == other)
    }
}

/// That a column's values in some style had some spelling.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Habit<S> {
    #[serde(flatten)]
    style: Style,
    spelling: S,
    /// Nothing in the column showed it, so a later file may prove it wrong.
    assumed: bool,
}

/// One column of one file, whose values are all numbers or all dates.
pub struct Clue<'a, S> {
    /// The key of the column's name.
    pub key: &'a str,
    pub style: Style,
    pub spellings: &'a Spellings<S>,
}

/// What some habits say together.
#[derive(PartialEq)]
pub enum Verdict<S> {
    Unknown,
    One(S),
    Several,
}

impl<S: Spelling> FromIterator<S> for Verdict<S> {
    fn from_iter<I: IntoIterator<Item = S>>(spellings: I) -> Self {
        let mut spellings = spellings.into_iter();
        match spellings.next() {
            None => Self::Unknown,
            Some(first) if spellings.all(|other| other == first) => Self::One(first),
            Some(_) => Self::Several,
        }
    }
}

/// The habits of each column, by the key of its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Habits<S>(BTreeMap<String, Vec<Habit<S>>>);

impl<S> Default for Habits<S> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<S: Spelling> Habits<S> {
    /// Records what one file shows, and gives the spelling that it shows for each of its `clues`.
    pub fn learn(&mut self, clues: &[Clue<'_, S>], given: Option<S>) -> Vec<Option<S>> {
        let proofs: Vec<_> = clues.iter().filter_map(|clue| Some((clue, clue.spellings.proven()?))).collect();
        let shown = |clue: &Clue<'_, S>| {
            let is_possible = |spelling: &S| clue.spellings.against(*spelling).is_none();
            if given.is_some() {
                return given.filter(is_possible);
            }
            clue.spellings.proven().or_else(|| {
                clue.spellings.disputed.as_ref()?;
                // A column that has differed from this one before says nothing about it.
                let own = self.of_column(clue.key, clue.style);
                let has_differed = |other: &Clue<'_, S>, spelling| {
                    matches!(own, Verdict::One(own) if own != spelling)
                        && self.of_column(other.key, other.style) == Verdict::One(spelling)
                };
                let witnesses = proofs.iter().filter(|(other, spelling)| !has_differed(other, *spelling));
                match witnesses.map(|(_, spelling)| *spelling).collect() {
                    Verdict::One(spelling) => Some(spelling).filter(is_possible),
                    _ => None,
                }
            })
        };
        let shown: Vec<_> = clues.iter().map(shown).collect();
        for (clue, spelling) in clues.iter().zip(&shown) {
            if let Some(spelling) = *spelling {
                self.add(clue, spelling, false);
            }
        }
        if given.is_some() {
            // The user has answered any doubt about earlier files of this style.
            let is_answered =
                |habit: &Habit<S>| habit.assumed && clues.iter().any(|clue| clue.style.is_like(habit.style));
            self.0.values_mut().for_each(|habits| habits.retain(|habit| !is_answered(habit)));
        }
        shown
    }

    /// A column whose earlier values were read in a way that other values have since ruled out.
    pub fn wrong_assumption(&self) -> Option<&str> {
        let is_wrong = |key: &str, habit: &Habit<S>| {
            habit.assumed && matches!(self.of_nearest(key, habit.style), Verdict::One(shown) if shown != habit.spelling)
        };
        self.0.iter().find(|(key, habits)| habits.iter().any(|habit| is_wrong(key, habit))).map(|(key, _)| key.as_str())
    }

    /// The spelling for a column that its own file leaves open. `default` applies if no like file has shown any.
    pub fn recall(&mut self, clue: &Clue<'_, S>, default: Option<S>) -> Option<S> {
        let spelling = match self.of_nearest(clue.key, clue.style) {
            Verdict::One(spelling) => Some(spelling),
            Verdict::Several => None,
            Verdict::Unknown => default,
        };
        let spelling = spelling.filter(|&spelling| clue.spellings.against(spelling).is_none())?;
        if self.of_column(clue.key, clue.style) == Verdict::Unknown {
            self.add(clue, spelling, true);
        }
        Some(spelling)
    }

    /// Whether any file, in any style, has shown `spelling`.
    pub fn has_seen(&self, spelling: S) -> bool {
        self.0.values().flatten().any(|habit| habit.spelling == spelling)
    }

    /// Forgets the columns that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|key, habits| keep(key) && !habits.is_empty());
    }

    /// For a table whose rows are about to be replaced.
    pub fn forget_assumptions(&mut self) {
        self.0.values_mut().for_each(|habits| habits.retain(|habit| !habit.assumed));
    }

    fn add(&mut self, clue: &Clue<'_, S>, spelling: S, assumed: bool) {
        let habit = Habit { style: clue.style, spelling, assumed };
        let habits = self.0.entry(clue.key.to_owned()).or_default();
        if !assumed {
            habits.retain(|old| *old != Habit { assumed: true, ..habit });
        }
        if !habits.contains(&habit) {
            habits.push(habit);
        }
    }

    fn of_column(&self, key: &str, style: Style) -> Verdict<S> {
        Self::shown_in(self.0.get(key).into_iter().flatten(), style)
    }

    fn of_nearest(&self, key: &str, style: Style) -> Verdict<S> {
        match self.of_column(key, style) {
            Verdict::Unknown => Self::shown_in(self.0.values().flatten(), style),
            own => own,
        }
    }

    fn shown_in<'a>(habits: impl Iterator<Item = &'a Habit<S>>, style: Style) -> Verdict<S> {
        habits.filter(|habit| !habit.assumed && habit.style.is_like(style)).map(|habit| habit.spelling).collect()
    }
}
