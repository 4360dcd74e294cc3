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
pub enum FileKind {
    /// With its delimiter.
    Csv(char),
    Json,
    Sheet,
    /// Parquet or Arrow.
    Typed,
}

/// The marks of the program that wrote some values. Values in unlike styles are no evidence for each other.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WritingStyle {
    pub file_kind: FileKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date_separator: Option<char>,
    /// Whether dates have `01` or `1`, if that shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pads_dates: Option<bool>,
}

impl WritingStyle {
    fn is_like(self, other: Self) -> bool {
        (self.file_kind, self.date_separator) == (other.file_kind, other.date_separator)
            && self.pads_dates.zip(other.pads_dates).is_none_or(|(own, other)| own == other)
    }
}

/// That a column's values in some style had some spelling.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct SpellingUse<S> {
    #[serde(flatten)]
    style: WritingStyle,
    spelling: S,
    /// Nothing in the column showed it, so a later file may prove it wrong.
    assumed: bool,
}

/// One column of one file, whose values are all numbers or all dates.
pub struct Evidence<'a, S> {
    /// The key of the column's name.
    pub key: &'a str,
    pub style: WritingStyle,
    pub spellings: &'a Spellings<S>,
}

/// What some habits say together.
#[derive(PartialEq)]
pub enum Consensus<S> {
    Unknown,
    One(S),
    Several,
}

impl<S: Spelling> FromIterator<S> for Consensus<S> {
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
pub struct SpellingHistory<S>(BTreeMap<String, Vec<SpellingUse<S>>>);

impl<S> Default for SpellingHistory<S> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<S: Spelling> SpellingHistory<S> {
    /// Records what one file shows, and gives the spelling that it shows for each of its `clues`.
    pub fn learn(&mut self, all_evidence: &[Evidence<'_, S>], given: Option<S>) -> Vec<Option<S>> {
        let proofs: Vec<_> =
            all_evidence.iter().filter_map(|evidence| Some((evidence, evidence.spellings.proven()?))).collect();
        let shown = |evidence: &Evidence<'_, S>| {
            let is_possible = |spelling: &S| evidence.spellings.counterexample(*spelling).is_none();
            if given.is_some() {
                return given.filter(is_possible);
            }
            evidence.spellings.proven().or_else(|| {
                evidence.spellings.ambiguous.as_ref()?;
                // A column that has differed from this one before says nothing about it.
                let own = self.of_column(evidence.key, evidence.style);
                let has_differed = |other: &Evidence<'_, S>, spelling| {
                    matches!(own, Consensus::One(own) if own != spelling)
                        && self.of_column(other.key, other.style) == Consensus::One(spelling)
                };
                let other_columns = proofs.iter().filter(|(other, spelling)| !has_differed(other, *spelling));
                match other_columns.map(|(_, spelling)| *spelling).collect() {
                    Consensus::One(spelling) => Some(spelling).filter(is_possible),
                    _ => None,
                }
            })
        };
        let shown: Vec<_> = all_evidence.iter().map(shown).collect();
        for (evidence, spelling) in all_evidence.iter().zip(&shown) {
            if let Some(spelling) = *spelling {
                self.add(evidence, spelling, false);
            }
        }
        if given.is_some() {
            // The user has answered any doubt about earlier files of this style.
            let is_answered = |entry: &SpellingUse<S>| {
                entry.assumed && all_evidence.iter().any(|evidence| evidence.style.is_like(entry.style))
            };
            self.0.values_mut().for_each(|history| history.retain(|entry| !is_answered(entry)));
        }
        shown
    }

    /// A column whose earlier values were read in a way that other values have since ruled out.
    pub fn wrong_assumption(&self) -> Option<&str> {
        let is_wrong = |key: &str, entry: &SpellingUse<S>| {
            entry.assumed
                && matches!(self.of_nearest(key, entry.style), Consensus::One(shown) if shown != entry.spelling)
        };
        self.0
            .iter()
            .find(|(key, history)| history.iter().any(|entry| is_wrong(key, entry)))
            .map(|(key, _)| key.as_str())
    }

    /// The spelling for a column that its own file leaves open. `default` applies if no like file has shown any.
    pub fn recall(&mut self, evidence: &Evidence<'_, S>, default: Option<S>) -> Option<S> {
        let spelling = match self.of_nearest(evidence.key, evidence.style) {
            Consensus::One(spelling) => Some(spelling),
            Consensus::Several => None,
            Consensus::Unknown => default,
        };
        let spelling = spelling.filter(|&spelling| evidence.spellings.counterexample(spelling).is_none())?;
        if self.of_column(evidence.key, evidence.style) == Consensus::Unknown {
            self.add(evidence, spelling, true);
        }
        Some(spelling)
    }

    /// Whether any file, in any style, has shown `spelling`.
    pub fn has_seen(&self, spelling: S) -> bool {
        self.0.values().flatten().any(|entry| entry.spelling == spelling)
    }

    /// Forgets the columns that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|key, history| keep(key) && !history.is_empty());
    }

    /// For a table whose rows are about to be replaced.
    pub fn forget_assumptions(&mut self) {
        self.0.values_mut().for_each(|history| history.retain(|entry| !entry.assumed));
    }

    fn add(&mut self, evidence: &Evidence<'_, S>, spelling: S, assumed: bool) {
        let entry = SpellingUse { style: evidence.style, spelling, assumed };
        let history = self.0.entry(evidence.key.to_owned()).or_default();
        if !assumed {
            history.retain(|old| *old != SpellingUse { assumed: true, ..entry });
        }
        if !history.contains(&entry) {
            history.push(entry);
        }
    }

    fn of_column(&self, key: &str, style: WritingStyle) -> Consensus<S> {
        Self::shown_in(self.0.get(key).into_iter().flatten(), style)
    }

    fn of_nearest(&self, key: &str, style: WritingStyle) -> Consensus<S> {
        match self.of_column(key, style) {
            Consensus::Unknown => Self::shown_in(self.0.values().flatten(), style),
            own => own,
        }
    }

    fn shown_in<'a>(history: impl Iterator<Item = &'a SpellingUse<S>>, style: WritingStyle) -> Consensus<S> {
        history.filter(|entry| !entry.assumed && entry.style.is_like(style)).map(|entry| entry.spelling).collect()
    }
}
