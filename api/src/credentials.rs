//! Keeping credentials out of messages that repeat what a user wrote.
//!
//! Each hidden character becomes one `*`, so that a mark below a quoted line still points at its place.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use ripple_engine::{Error, internal::reworded};

/// Matches a URL's `user:password@`, where the password may itself hold `/` or `@`, and a URL's parameters, which may
/// hold a signature.
static IN_URLS: LazyLock<[Regex; 2]> =
    LazyLock::new(|| [r"://([^\s/]*:\S*|[^\s/]+)@", r#"://[^\s?]*\?([^\s=]*=[^\s"'`]*)"#].map(compiled));

/// Matches credentials in SQL. Queries can only read, so a credential is either in a statement that was pasted by
/// mistake or in a named argument.
static IN_SQL: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let statement = r"(?i)\b(?:create|set|attach|pragma)\s+(\S.*)";
    let argument = r"(?i)\w*(?:secret|pass|pwd|token|cred|auth|key_?id|_key)\w*\s*(?::?=>?\s*)?('[^']*'?)";
    [statement, argument].map(compiled)
});

/// The start of a TOML line that is surely not a value: a table's header, or a key with its `=` or a mistaken `:`.
static LEADING_KEY: LazyLock<Regex> = LazyLock::new(|| compiled(r#"^\s*(?:\[+\w[\w.\-"']*\]*\s*$|[\w.\-]+\s*[=:])"#));

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns in this file are valid")
}

/// `text` with the first group of each match hidden.
fn hide(text: String, pattern: &Regex) -> String {
    let starred = |found: &Captures<'_>| {
        let whole = found.get(0).map_or(0..0, |whole| whole.range());
        let secret = found.get(1).map_or(whole.clone(), |secret| secret.range());
        let stars = "*".repeat(text[secret.clone()].chars().count());
        [&text[whole.start..secret.start], &stars, &text[secret.end..whole.end]].concat()
    };
    pattern.replace_all(&text, starred).into_owned()
}

/// `error` without the credentials of any URL in it. A run's error is stored in its Pond's history.
pub fn hide_in_run_error(error: Error) -> Error {
    let message = hide_in_message(&error.to_string());
    reworded(error, message)
}

/// `message` without the credentials of any URL in it.
pub fn hide_in_message(message: &str) -> String {
    if message.contains("://") { IN_URLS.iter().fold(message.to_owned(), hide) } else { message.to_owned() }
}

/// `error` without the credentials of any URL in it.
pub fn hide_in_error(error: Error) -> Error {
    let message = error.to_string();
    let hidden = hide_in_message(&message);
    if hidden == message { error } else { error.with_message(hidden) }
}

/// A line of a definition without the credentials in its URLs and its SQL.
pub fn hide_in_definition(line: &str) -> String {
    IN_SQL.iter().fold(hide_in_message(line), hide)
}

/// Hides a line of TOML, except for its punctuation, its first key and the bytes that `is_known` accepts. No pattern
/// can tell which keys hold a secret, so all other values are hidden, and comments too.
pub fn hide_unknown(line: &str, is_known: impl Fn(usize) -> bool) -> String {
    let key_end = LEADING_KEY.find(line).map_or(0, |key| key.end());
    let is_shown = |at: usize, c: char| at < key_end || c.is_whitespace() || "\"'“”[]{},=#".contains(c) || is_known(at);
    line.char_indices().map(|(at, c)| if is_shown(at, c) { c } else { '*' }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden_character_for_character() {
        for (line, hidden) in [
            ("a = 's3://key:sé/c@ret@bucket/x'", "a = 's3://************@bucket/x'"),
            ("https://t0ken@host/x", "https://*****@host/x"),
            ("'s3://b/x?sig=abc&y=1' z", "'s3://b/x?***********' z"),
            ("SET s3_key = abc", "SET ************"),
            ("    KEY_ID 'a', SECRET 'b');", "    KEY_ID ***, SECRET ***);"),
            ("FROM scan(db_pwd := 'a')", "FROM scan(db_pwd := ***)"),
        ] {
            assert_eq!(hide_in_definition(line), hidden);
        }
    }

    #[test]
    fn other_text_is_kept() {
        for line in ["https://host/@name", "s3://b/day-?.csv", "SELECT token FROM t", "pk = 'key'"] {
            assert_eq!(hide_in_definition(line), line);
        }
    }
}
