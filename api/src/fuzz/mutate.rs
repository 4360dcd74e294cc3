//! Makes random edits to text. Most change one token, so that many results still get past the first checks.

use rand::{Rng, seq::IndexedRandom};

use super::Random;

/// Tokens that cause trouble in any format.
const AWKWARD: &[&str] = &[
    "",
    " ",
    "\n",
    "\r",
    "\r\n",
    "\t",
    "\0",
    "\"",
    "'",
    "\\",
    ",",
    ".",
    "-",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "=",
    "#",
    "é",
    "İ",
    "日本",
    "🦆",
    "\u{a0}",
    "\u{feff}",
    "\u{202e}",
    "0",
    "-1",
    "0.5",
    "1e308",
    "1e999",
    "1e-999",
    "nan",
    "inf",
    "255",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "170141183460469231731687303715884105728",
    "true",
];
/// How long a repetition may make the text. Work that grows with the square of the length then shows as a hang.
const LONGEST: usize = 1 << 20;

/// One of `choices`, at random.
pub fn pick<'a>(random: &mut Random, choices: &[&'a str]) -> &'a str {
    choices.choose(random).unwrap()
}

/// `text` after up to `most` edits, which may bring in `words`.
pub fn mutate(random: &mut Random, text: &str, words: &[&str], most: usize) -> String {
    (0..random.random_range(0..=most)).fold(text.to_owned(), |text, _| edit(random, &text, words))
}

/// `text` twice or, now and then, very many times.
pub fn repeated(random: &mut Random, text: &str) -> String {
    let times = if random.random_ratio(1, 100) { 1 << random.random_range(6..20) } else { 2 };
    text.repeat(usize::min(times, LONGEST / text.len().max(1)))
}

/// Replaces, inserts, deletes or repeats a few tokens, or cuts the text short.
fn edit(random: &mut Random, text: &str, words: &[&str]) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_cut =
        |&at: &usize| text.is_char_boundary(at) && !(text[..at].ends_with(is_word) && text[at..].starts_with(is_word));
    let stretch = |random: &mut Random| {
        let mut cuts = (random.random_range(0..=text.len())..=text.len()).filter(is_cut);
        let start = cuts.next().unwrap_or(text.len());
        start..cuts.take(*[1, 1, 1, 2, 3, 8, 30].choose(random).unwrap()).last().unwrap_or(start)
    };
    let here = stretch(random);
    let there = stretch(random);
    let before = &text[..here.start];
    let old = &text[here.clone()];
    let after = &text[here.end..];
    let list = if random.random() { words } else { AWKWARD };
    let word = pick(random, list);
    let new = match random.random_range(0..20) {
        0..7 => word.to_owned(),
        7..11 => format!("{word}{old}"),
        11..13 => String::new(),
        13..16 => text[there].to_owned(),
        16..19 => repeated(random, old),
        _ => return before.to_owned(),
    };
    [before, &new, after].concat()
}
