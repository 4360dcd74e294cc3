//! Choosing the decimal mark and the order of dates for each column of each file, or saying why that cannot be done.

use arrow::datatypes::DataType;
use ripple_engine::{Error, Result};

use super::{
    ColumnContent, FileColumns, FileKind,
    column::PlannedColumn,
    history::{Evidence, SpellingHistory, WritingStyle},
};
use crate::input::{
    options::{DateOrder, DecimalMark, ReadOptions},
    text::{
        survey::ColumnSurvey,
        tally::{Spelling, Spellings},
    },
};

/// A choice that text may leave open: the decimal mark, or the order of day and month.
pub trait Ambiguity: Spelling {
    /// The words that complete "the value may ..." in an error.
    const UNCLEAR: &str;
    /// The flags that an error suggests.
    const FLAGS: &str;

    /// The spelling that the user chose, if any.
    fn given(options: &ReadOptions) -> Option<Self>;

    /// The part of `survey` that concerns this choice.
    fn evidence<'a>(key: &'a str, file_kind: FileKind, survey: &'a ColumnSurvey) -> Evidence<'a, Self>;

    /// The spelling to assume if no like file has shown one.
    fn assumed(evidence: &Evidence<'_, Self>, column: &PlannedColumn, history: &SpellingHistory<Self>) -> Option<Self>;
}

impl Ambiguity for DecimalMark {
    const UNCLEAR: &str = "have a decimal mark or a thousands separator";
    const FLAGS: &str = "--decimal point or --decimal comma";

    fn given(options: &ReadOptions) -> Option<Self> {
        options.decimal
    }

    fn evidence<'a>(key: &'a str, file_kind: FileKind, survey: &'a ColumnSurvey) -> Evidence<'a, Self> {
        Evidence {
            key,
            style: WritingStyle { file_kind, date_separator: None, pads_dates: None },
            spellings: &survey.numbers,
        }
    }

    /// `1.234` has a decimal point unless something speaks for decimal commas.
    fn assumed(evidence: &Evidence<'_, Self>, column: &PlannedColumn, history: &SpellingHistory<Self>) -> Option<Self> {
        let has_comma = evidence.spellings.ambiguous.as_ref()?.value().contains(',');
        let has_unknown_spellings = column.memory.has_unknown_spellings;
        let is_safe = match evidence.style.file_kind {
            // Semicolons separate the fields where commas are decimal marks.
            FileKind::Csv(';') => false,
            FileKind::Csv(',') | FileKind::Json => !(has_unknown_spellings && column.data_type.is_integer()),
            _ => !has_unknown_spellings && !history.has_seen(Self::Comma),
        };
        (is_safe && !has_comma).then_some(Self::Point)
    }
}

impl Ambiguity for DateOrder {
    const UNCLEAR: &str = "have the day or the month first";
    const FLAGS: &str = "--date-order dmy, mdy or ymd";

    fn given(options: &ReadOptions) -> Option<Self> {
        options.date_order
    }

    fn evidence<'a>(key: &'a str, file_kind: FileKind, survey: &'a ColumnSurvey) -> Evidence<'a, Self> {
        let style = WritingStyle { file_kind, date_separator: survey.date_separator, pads_dates: survey.pads_dates };
        Evidence { key, style, spellings: &survey.moments }
    }

    fn assumed(_: &Evidence<'_, Self>, _: &PlannedColumn, _: &SpellingHistory<Self>) -> Option<Self> {
        None
    }
}

/// Chooses one kind of spelling for every column of every file in a load.
pub struct SpellingChooser<S> {
    pub history: SpellingHistory<S>,
    given: Option<S>,
    /// For each column of each file, the spelling that the file itself shows.
    shown: Vec<Vec<Option<S>>>,
}

impl<S: Ambiguity> SpellingChooser<S> {
    /// Adds what all the `files` show to `history`. `positions` has, for each column of each file, its place in `columns`.
    pub fn gather(
        mut history: SpellingHistory<S>,
        files: &[FileColumns],
        positions: &[Vec<Option<usize>>],
        columns: &[PlannedColumn],
        options: &ReadOptions,
    ) -> Result<Self> {
        let given = S::given(options);
        let mut shown = Vec::new();
        for (file, positions) in files.iter().zip(positions) {
            // Text such as `1,2` in a column of labels shows nothing.
            let all_evidence = file.columns.iter().zip(positions).enumerate().filter_map(|(index, (own, position))| {
                let column = &columns[(*position)?];
                let ColumnContent::Text(survey) = &own.content else { return None };
                let evidence = S::evidence(&column.key, file.file_kind, survey);
                (evidence.spellings.tally.all_fit() && !column.may_be_text).then_some((index, evidence))
            });
            let (indexes, all_evidence): (Vec<_>, Vec<_>) = all_evidence.unzip();
            let mut of_file = vec![None; file.columns.len()];
            let learned = history.learn(&all_evidence, given);
            if learned.iter().any(Option::is_some)
                && let Some(key) = history.wrong_assumption()
            {
                return Err(file.file.error(format!(
                    "earlier files left open whether the values in column `{key}` {}, and this file shows that they may \
                     have been misread; pass {} to go on, and load those files again if they are spelled like this one",
                    S::UNCLEAR,
                    S::FLAGS
                )));
            }
            indexes.into_iter().zip(learned).for_each(|(index, spelling)| of_file[index] = spelling);
            shown.push(of_file);
        }
        Ok(Self { history, given, shown })
    }

    /// The spellings that the file at `file` shows.
    pub fn shown_in(&self, file: usize) -> &[Option<S>] {
        &self.shown[file]
    }

    /// Chooses the spelling of the column at `index` in the file at `file`. If its values are of another kind, the
    /// result does not matter.
    pub fn choose(
        &mut self,
        (file, index): (usize, usize),
        file_kind: FileKind,
        survey: &ColumnSurvey,
        column: &PlannedColumn,
    ) -> Result<S> {
        let evidence = S::evidence(&column.key, file_kind, survey);
        let spellings = evidence.spellings;
        if let Some(spelling) = self.given.or(self.shown[file][index]).or(spellings.proven()) {
            return Ok(spelling);
        }
        let is_text = column.data_type.is_string() || (column.data_type == DataType::Null && survey.is_text());
        match (spellings.possible().next(), &spellings.ambiguous) {
            (possible, _) if is_text || !spellings.tally.all_fit() => Ok(possible.unwrap_or(S::ALL[0])),
            (None, _) => Err(mixed(spellings, &column.name)),
            (Some(any), None) => Ok(any),
            (Some(_), Some(value)) => {
                let assumed = S::assumed(&evidence, column, &self.history);
                self.history.recall(&evidence, assumed).ok_or_else(|| {
                    value.place().error(format!(
                        "{value} in column `{}` may {}, and neither this file nor the files like it settle that; pass {}, \
                         or --types {0}=VARCHAR",
                        column.name,
                        S::UNCLEAR,
                        S::FLAGS
                    ))
                })
            }
        }
    }
}

/// The error for a column that no one spelling reads.
fn mixed<S: Spelling>(spellings: &Spellings<S>, name: &str) -> Error {
    let mut proofs = spellings.proofs();
    let one = proofs.next().expect("every spelling is ruled out by some value");
    let other = proofs.next().unwrap_or(one);
    one.place().error(format!(
        "{one} in column `{name}` is spelled one way and {other} ({}) another; mend the file, or pass --types \
         {name}=VARCHAR",
        other.place()
    ))
}
