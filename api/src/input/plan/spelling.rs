//! Choosing the decimal mark and the order of dates for each column of each file, or saying why that cannot be done.

use arrow::datatypes::DataType;
use ripple_engine::{Error, Result};

use super::{
    Content, FileColumns, Origin,
    column::Column,
    habits::{Clue, Habits, Style},
};
use crate::input::{
    options::{DateOrder, DecimalMark, ReadOptions},
    text::{
        survey::Survey,
        tally::{Spelling, Spellings},
    },
};

/// What differs between the two questions.
pub trait Question: Spelling {
    /// What an unclear value may do, and the flags that settle it.
    const DOUBT: &str;
    const FLAGS: &str;

    fn given(options: &ReadOptions) -> Option<Self>;

    fn clue<'a>(key: &'a str, origin: Origin, survey: &'a Survey) -> Clue<'a, Self>;

    /// The spelling to assume if no like file has shown one.
    fn assumed(clue: &Clue<'_, Self>, column: &Column, habits: &Habits<Self>) -> Option<Self>;
}

impl Question for DecimalMark {
    const DOUBT: &str = "have a decimal mark or a thousands separator";
    const FLAGS: &str = "--decimal point or --decimal comma";

    fn given(options: &ReadOptions) -> Option<Self> {
        options.decimal
    }

    fn clue<'a>(key: &'a str, origin: Origin, survey: &'a Survey) -> Clue<'a, Self> {
        Clue { key, style: Style { origin, date_separator: None, pads_dates: None }, spellings: &survey.numbers }
    }

    /// `1.234` has a decimal point unless something speaks for decimal commas.
    fn assumed(clue: &Clue<'_, Self>, column: &Column, habits: &Habits<Self>) -> Option<Self> {
        let has_comma = clue.spellings.disputed.as_ref()?.value().contains(',');
        let unknown_past = column.memory.unknown_past;
        let is_safe = match clue.style.origin {
            // Semicolons separate the fields where commas are decimal marks.
            Origin::Csv(';') => false,
            Origin::Csv(',') | Origin::Json => !(unknown_past && column.data_type.is_integer()),
            _ => !unknown_past && !habits.has_seen(Self::Comma),
        };
        (is_safe && !has_comma).then_some(Self::Point)
    }
}

impl Question for DateOrder {
    const DOUBT: &str = "have the day or the month first";
    const FLAGS: &str = "--date-order dmy, mdy or ymd";

    fn given(options: &ReadOptions) -> Option<Self> {
        options.date_order
    }

    fn clue<'a>(key: &'a str, origin: Origin, survey: &'a Survey) -> Clue<'a, Self> {
        let style = Style { origin, date_separator: survey.date_separator, pads_dates: survey.pads_dates };
        Clue { key, style, spellings: &survey.moments }
    }

    fn assumed(_: &Clue<'_, Self>, _: &Column, _: &Habits<Self>) -> Option<Self> {
        None
    }
}

/// The answers to one question for the files of one load.
pub struct Answers<S> {
    pub habits: Habits<S>,
    given: Option<S>,
    /// For each column of each file, the spelling that the file itself shows.
    shown: Vec<Vec<Option<S>>>,
}

impl<S: Question> Answers<S> {
    /// Adds what all the `files` show to `habits`. `positions` has, for each column of each file, its place in `columns`.
    pub fn gather(
        mut habits: Habits<S>,
        files: &[FileColumns],
        positions: &[Vec<Option<usize>>],
        columns: &[Column],
        options: &ReadOptions,
    ) -> Result<Self> {
        let given = S::given(options);
        let mut shown = Vec::new();
        for (file, positions) in files.iter().zip(positions) {
            // Text such as `1,2` in a column of labels shows nothing.
            let clues = file.columns.iter().zip(positions).enumerate().filter_map(|(index, (own, position))| {
                let column = &columns[(*position)?];
                let Content::Text(survey) = &own.content else { return None };
                let clue = S::clue(&column.key, file.origin, survey);
                (clue.spellings.tally.is_unanimous() && !column.may_be_text).then_some((index, clue))
            });
            let (indexes, clues): (Vec<_>, Vec<_>) = clues.unzip();
            let mut of_file = vec![None; file.columns.len()];
            let learned = habits.learn(&clues, given);
            if learned.iter().any(Option::is_some)
                && let Some(key) = habits.wrong_assumption()
            {
                return Err(file.file.error(format!(
                    "earlier files left open whether the values in column `{key}` {}, and this file shows that they may \
                     have been misread; pass {} to go on, and load those files again if they are spelled like this one",
                    S::DOUBT,
                    S::FLAGS
                )));
            }
            indexes.into_iter().zip(learned).for_each(|(index, spelling)| of_file[index] = spelling);
            shown.push(of_file);
        }
        Ok(Self { habits, given, shown })
    }

    /// The spellings that the file at `file` shows.
    pub fn shown_in(&self, file: usize) -> &[Option<S>] {
        &self.shown[file]
    }

    /// The spelling of the column at `index` of the file at `file`. Any will do if its values are of another kind.
    pub fn choose(
        &mut self,
        (file, index): (usize, usize),
        origin: Origin,
        survey: &Survey,
        column: &Column,
    ) -> Result<S> {
        let clue = S::clue(&column.key, origin, survey);
        let spellings = clue.spellings;
        if let Some(spelling) = self.given.or(self.shown[file][index]).or(spellings.proven()) {
            return Ok(spelling);
        }
        let is_text = column.data_type.is_string() || (column.data_type == DataType::Null && survey.is_text());
        match (spellings.possible().next(), &spellings.disputed) {
            (possible, _) if is_text || !spellings.tally.is_unanimous() => Ok(possible.unwrap_or(S::ALL[0])),
            (None, _) => Err(mixed(spellings, &column.name)),
            (Some(any), None) => Ok(any),
            (Some(_), Some(value)) => {
                let assumed = S::assumed(&clue, column, &self.habits);
                self.habits.recall(&clue, assumed).ok_or_else(|| {
                    value.place().error(format!(
                        "{value} in column `{}` may {}, and neither this file nor the files like it settle that; pass {}, \
                         or --types {0}=VARCHAR",
                        column.name,
                        S::DOUBT,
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
