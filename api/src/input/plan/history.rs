//! Remembers which spellings a table's files have used. A spelling is a decimal mark, or an order of day and month.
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

/// The signs of which program wrote some values. Values in different styles are no evidence for each other.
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
    /// Whether the same program may have written both.
    fn is_like(self, other: Self) -> bool {
        (self.file_kind, self.date_separator) == (other.file_kind, other.date_separator)
            && self.pads_dates.zip(other.pads_dates).is_none_or(|(own, other)| own == other)
    }
}

/// Records that a column's values, in files of one style, had one spelling.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct SpellingUse<S> {
    #[serde(flatten)]
    style: WritingStyle,
    spelling: S,
    /// Whether the spelling was only assumed, so that a later file may prove it wrong.
    assumed: bool,
}

/// What one column of one file shows. Its values are all numbers or all dates.
pub struct Evidence<'a, S> {
    /// The key of the column's name.
    pub key: &'a str,
    pub style: WritingStyle,
    pub spellings: &'a Spellings<S>,
}

/// Whether some recorded spellings agree.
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

/// The spellings that each column has had, by the key of its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SpellingHistory<S>(BTreeMap<String, Vec<SpellingUse<S>>>);

impl<S> Default for SpellingHistory<S> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<S: Spelling> SpellingHistory<S> {
    /// Records what one file shows, and returns the spelling that it shows for each column in `all_evidence`. `given`
    /// is the user's choice.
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
                // Another column is no evidence if it has had a different spelling than this one before.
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
            // The user's choice also settles what was assumed for earlier files of this style.
            let is_answered = |entry: &SpellingUse<S>| {
                entry.assumed && all_evidence.iter().any(|evidence| evidence.style.is_like(entry.style))
            };
            self.0.values_mut().for_each(|history| history.retain(|entry| !is_answered(entry)));
        }
        shown
    }

    /// Finds a column for which a spelling was assumed that later values contradict.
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

    /// Chooses the spelling for a column whose own file does not show it. `default` applies if no file of the same
    /// style has shown one.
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

    /// Forgets the spellings that were only assumed. It is for a table whose rows are about to be replaced.
    pub fn forget_assumptions(&mut self) {
        self.0.values_mut().for_each(|history| history.retain(|entry| !entry.assumed));
    }

    /// Records `spelling` for a column. A proven spelling replaces the same one that was assumed.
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

    /// What this column has shown in files of this style.
    fn of_column(&self, key: &str, style: WritingStyle) -> Consensus<S> {
        Self::shown_in(self.0.get(key).into_iter().flatten(), style)
    }

    /// Like [`Self::of_column`], but it falls back on all other columns.
    fn of_nearest(&self, key: &str, style: WritingStyle) -> Consensus<S> {
        match self.of_column(key, style) {
            Consensus::Unknown => Self::shown_in(self.0.values().flatten(), style),
            own => own,
        }
    }

    /// What the proven entries of this style agree on.
    fn shown_in<'a>(history: impl Iterator<Item = &'a SpellingUse<S>>, style: WritingStyle) -> Consensus<S> {
        history.filter(|entry| !entry.assumed && entry.style.is_like(style)).map(|entry| entry.spelling).collect()
    }
}
