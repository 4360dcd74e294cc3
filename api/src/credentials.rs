//! Keeping credentials out of messages that repeat what a user wrote.
//!
//! Each hidden character becomes one `*`, so that a mark below a quoted line still points at its place.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use ripple_engine::Error;

/// A URL's `user:password@`, where the password may itself hold `/` or `@`; and its parameters, such as a signature.
static IN_URLS: LazyLock<[Regex; 2]> =
    LazyLock::new(|| [r"://([^\s/]*:\S*|[^\s/]+)@", r#"://[^\s?]*\?([^\s=]*=[^\s"'`]*)"#].map(compiled));

/// The value after a name such as `secret_access_key`, in TOML or in DuckDB's `CREATE SECRET`.
static IN_SETTINGS: LazyLock<Regex> = LazyLock::new(|| {
    let name = "(?:secret|password|token|credentials?|(?:secret|access|api)[_-]?key|key[_-]?id)";
    compiled(&format!(r#"(?i){name}(?:["']?\s*[=:]\s*|\s+\B)("+[^"]*"*|'+[^']*'*|\b[^\s,}}]+)"#))
});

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

/// `message` without the credentials of any URL in it.
pub fn hide_in_message(message: &str) -> String {
    if message.contains("://") { IN_URLS.iter().fold(message.to_owned(), hide) } else { message.to_owned() }
}

/// `error` without the credentials of any URL in it.
pub fn hide_in_error(error: Error) -> Error {
    let message = error.to_string();
    let hidden = hide_in_message(&message);
    if hidden == message { error } else { Error::new(error.kind(), hidden) }
}

/// A line of TOML or SQL without its credentials, in URLs or under names of their own.
pub fn hide_in_definition(line: &str) -> String {
    hide(hide_in_message(line), &IN_SETTINGS)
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
            ("AWS_SECRET_ACCESS_KEY=abc/d", "AWS_SECRET_ACCESS_KEY=*****"),
            ("{ \"password\" = \"a b\", pk = 'id' }", "{ \"password\" = *****, pk = 'id' }"),
            ("CREATE SECRET (KEY_ID 'a', SECRET 'b')", "CREATE SECRET (KEY_ID ***, SECRET ***)"),
        ] {
            assert_eq!(hide_in_definition(line), hidden);
        }
    }

    #[test]
    fn other_text_is_kept() {
        for line in ["https://host/@name", "s3://b/day-?.csv", "SELECT token FROM t", "token_count = 'a'", "pk = 'key'"]
        {
            assert_eq!(hide_in_definition(line), line);
        }
    }
}
