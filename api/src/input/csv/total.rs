//! Recognising a row of totals below the data.

use std::{collections::HashSet, sync::LazyLock};

use super::header::kind;
use crate::input::{
    options::DecimalMark,
    text::{block::Block, number::Number, tally::Spelling},
};

/// Longer text is not looked up among the labels.
const MAX_LABEL_BYTES: usize = 32;
/// How many rows of remarks may stand below a total.
const MAX_REMARKS: usize = 5;

/// The words for a total in many languages, separated by commas.
const LABELS: &str = "total,totals,grand total,subtotal,sum,overall,summe,gesamt,gesamtergebnis,gesamtsumme,insgesamt,\
    ergebnis,total général,somme,total general,total geral,suma,soma,totale,totale complessivo,totaal,eindtotaal,totalt,\
    totalsumma,summa,i alt,yhteensä,razem,suma końcowa,celkem,összesen,toplam,genel toplam,итого,всего,общий итог,\
    合计,总计,合計,総計,總計,합계,총합계";

/// Whether `text` is one of [`LABELS`], in any letter case and perhaps with a colon.
pub fn is_total_label(text: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| LABELS.split(',').collect());
    text.len() <= MAX_LABEL_BYTES && WORDS.contains(text.trim().trim_end_matches(':').to_lowercase().as_str())
}

/// Finds a total or a remark at the end of `block`. A total may have a few remarks below it, each alone in the first cell.
pub fn find_total(block: &Block, is_whole_file: bool) -> Option<usize> {
    let last = block.rows().checked_sub(1)?;
    let is_remark =
        |row: &usize| (1..block.columns.len()).all(|column| block.cell(column, *row).text.trim().is_empty());
    let remarks = (1..=last).rev().take(MAX_REMARKS).take_while(is_remark).count();
    [last - remarks, last].into_iter().find(|&row| is_total(block, row, is_whole_file))
}

/// Whether the row `last` of `block` is a total or a remark. Such a row has at most one text cell. Either that cell is a
/// word for a total, or the numbers are the sums of their columns. Sums are checked only if the block `is_whole_file`.
fn is_total(block: &Block, last: usize, is_whole_file: bool) -> bool {
    if last == 0 && is_whole_file {
        return false;
    }
    let text = |column: &usize| block.cell(*column, last).text.trim();
    let filled = (0..block.columns.len()).filter(|column| !text(column).is_empty());
    let has_letters = |column: &usize| kind(text(column)).is_none() && !starts_like_amount(text(column));
    let (labels, figures): (Vec<_>, Vec<_>) = filled.partition(has_letters);
    let is_out_of_place = labels.first().is_some_and(|&column| last > 0 && kind(block.cell(column, 0).text).is_some());
    if figures.is_empty() || labels.len() > 1 {
        // A remark alone in a column of numbers or dates.
        return is_out_of_place && labels == [0] && block.columns.len() > 1 && last > 1;
    }
    let label = labels.first().map_or("", text);
    if is_total_label(label) {
        return true;
    }
    // A few small numbers often add up by chance, so the row must stand out in some other way too.
    let has_total_word = label.split(|c: char| !c.is_alphabetic()).any(is_total_label);
    let min_terms = if has_total_word || is_out_of_place { 1 } else { 3 };
    let stands_out = min_terms == 1 || text(&0).is_empty();
    let is_large = |column: &usize| text(column).bytes().filter(u8::is_ascii_digit).count() >= 3;
    is_whole_file
        && (stands_out || (labels == [0] && figures.iter().any(is_large)))
        && figures
            .iter()
            .all(|&column| DecimalMark::ALL.iter().any(|&mark| adds_up(block, column, last, mark, min_terms)))
}

/// Whether `text` is like `$12` or `3 kg`.
fn starts_like_amount(text: &str) -> bool {
    text.chars().find(|c| c.is_alphanumeric()).is_some_and(|c| c.is_ascii_digit())
}

/// Whether the number in row `last` of `column` is the sum of those above it, of which at least `min_terms` are not zero.
fn adds_up(block: &Block, column: usize, last: usize, mark: DecimalMark, min_terms: usize) -> bool {
    let mut scratch = String::new();
    let texts = block.cells(column).take(last + 1).filter_map(|cell| cell.typed());
    let numbers: Option<Vec<f64>> = texts.map(|text| Number::parse(text, mark, &mut scratch)?.to_f64()).collect();
    numbers.as_deref().and_then(<[f64]>::split_last).is_some_and(|(total, terms)| {
        terms.iter().filter(|&&term| term != 0.0).count() >= min_terms
            && *total != 0.0
            && (terms.iter().sum::<f64>() - total).abs() <= total.abs() * 1e-9
    })
}
