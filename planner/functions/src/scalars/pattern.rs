//! `LIKE` and regular expressions.

use regex::{Captures, Regex, RegexBuilder};

use super::Function;
use crate::{
    Error, Result,
    error::{RowResult, invalid},
    kernel::{
        BuiltInData, Call, Role, Value,
        rows::{Row, RowValue},
    },
    logic, scalars,
    types::{BIGINT, BOOLEAN, TEXT, list_of},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("regexp_matches", |call| {
        bind_regex(call, RegexUse::Search, &[], BOOLEAN, |regex, row| regex.is_match(row.text(0)))
    }),
    ("regexp_full_match", |call| {
        bind_regex(call, RegexUse::FullMatch, &[], BOOLEAN, |regex, row| regex.is_match(row.text(0)))
    }),
    ("regexp_replace", |call| {
        bind_regex(call, RegexUse::Replace, &[TEXT], TEXT, |regex, row| {
            let limit = usize::from(!row.text(3).contains('g'));
            regex.replacen(row.text(0), limit, |found: &Captures| expand_replacement(row.text(2), found)).into_owned()
        })
    }),
    ("regexp_escape", |call| {
        call.of(&[TEXT])?.map(TEXT, |row| {
            let is_plain = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || c == '_';
            row.text(0).chars().flat_map(|c| (!is_plain(c)).then_some('\\').into_iter().chain([c])).collect::<String>()
        })
    }),
    ("regexp_extract", extract),
    ("regexp_extract_all", |call| {
        bind_regex(
            call.or_default(2, Value::constant(0_i64)),
            RegexUse::Search,
            &[BIGINT],
            list_of(TEXT),
            |regex, row| {
                let matches = each_match(regex, row.text(0)).filter(|_| row.int(2) >= 0);
                matches.map(|found| group(&found, row.int(2))).collect::<Vec<_>>()
            },
        )
    }),
    ("regexp_split_to_array string_split_regex str_split_regex", |call| {
        let text = call.args.first().cloned();
        let pattern = call.args.get(1).cloned();
        let parts = bind_regex(call, RegexUse::Search, &[], list_of(TEXT), |regex, row| {
            let text = row.text(0);
            let mut start = 0;
            let mut parts = Vec::new();
            for found in each_match(regex, text).map(|found| found.get_match()) {
                if !found.is_empty() || (1..text.len()).contains(&found.start()) {
                    parts.push(Some(text[start..found.start()].to_owned()));
                    start = found.end();
                }
            }
            if !(text.is_empty() && row.text(1).is_empty()) {
                parts.push(Some(text[start..].to_owned()));
            }
            parts
        })?;
        match text.zip(pattern).filter(|(_, pattern)| pattern.as_text().is_none()) {
            // If the pattern is NULL, the result is a list of just the text, which is what `string_split` gives.
            Some((text, pattern)) => {
                logic::case(vec![(pattern.is_null(), scalars::call("string_split", [text, pattern])?)], Some(parts))
            }
            None => Ok(parts),
        }
    }),
];

/// `regexp_extract`: one group of the first match. With a list of names, it gives a struct with a group for each name.
fn extract(mut call: Call) -> Result<Value> {
    if let Some(names) = call.args.get(2).and_then(Value::as_texts) {
        let mut fields = Vec::new();
        for (group, name) in (1_i64..).zip(names) {
            call.args[2] = Value::constant(group);
            fields.extend([Value::constant(name.as_str()), extract(call.clone())?]);
        }
        return logic::case(vec![(call.args[0].is_not_null(), scalars::call("struct_pack", fields)?)], None);
    }
    if call.args.len() == 2 || call.args.len() == 3 && *call.ty(2) == TEXT {
        call.args.insert(2, Value::constant(0_i64));
    }
    // As in DuckDB, a NULL group number gives empty text, like a group that the pattern does not have.
    if let Some(group) = call.args.get_mut(2) {
        *group = logic::coalesce(vec![group.clone(), Value::constant(-1_i64)])?;
    }
    bind_regex(call, RegexUse::Search, &[BIGINT], TEXT, |regex, row| {
        regex.captures(row.text(0)).and_then(|found| group(&found, row.int(2))).unwrap_or_default()
    })
}

/// `text LIKE pattern`, or `ILIKE` if `ignore_case`. The pattern has no escape character unless `escape` gives one.
pub fn like(text: Value, pattern: Value, escape: Option<char>, ignore_case: bool) -> Result<Value> {
    let [text, pattern] = Call::new("LIKE", [text, pattern]).of(&[TEXT, TEXT])?.exactly()?;
    let escape = escape.map_or(String::new(), String::from);
    let pattern = Call::new("like_pattern", [pattern, Value::constant(escape.as_str())])
        .with_role(Role::LikePattern)
        .rows(TEXT, !escape.is_empty(), |row| with_backslashes(row.text(0), row.text(1)).map(Some))?;
    // DuckDB's ILIKE compares lowercase forms. Arrow's folds case by other rules, in which `ς` matches `Σ`.
    let compared = |side: Value| if ignore_case { scalars::call("lower", [side]) } else { Ok(side) };
    Ok(Value::new(compared(text)?.expr.like(compared(pattern)?.expr), BOOLEAN))
}

/// `text GLOB pattern`.
pub fn glob(text: Value, pattern: Value) -> Result<Value> {
    let [text, pattern] = Call::new("GLOB", [text, pattern]).of(&[TEXT, TEXT])?.exactly()?;
    // A malformed pattern matches no text, so it becomes `a^`, a regular expression that can never match.
    let regex =
        Call::new("glob_pattern", [pattern]).map(TEXT, |row| from_glob(row.text(0)).unwrap_or_else(|| "a^".into()))?;
    scalars::call("regexp_full_match", [text, regex, Value::constant("s")])
}

/// Translates a GLOB pattern to a regular expression. `None` if the pattern is malformed.
fn from_glob(pattern: &str) -> Option<String> {
    let exactly = |character: char| format!(r"\x{{{:x}}}", u32::from(character));
    let mut chars = pattern.chars().peekable();
    let mut result = String::new();
    while let Some(character) = chars.next() {
        match character {
            '*' => result += ".*",
            '?' => result += ".",
            '\\' => result += &exactly(chars.next()?),
            '[' => {
                result += if chars.next_if_eq(&'!').is_some() { "[^" } else { "[" };
                // A `]` directly after the opening bracket is a member of the class, and does not close it.
                while let Some(first) =
                    Some(chars.next()?).filter(|character| *character != ']' || result.ends_with(['[', '^']))
                {
                    result += &exactly(first);
                    if chars.next_if_eq(&'-').is_some() {
                        result += &chars
                            .next_if(|last| *last != ']')
                            .map_or(exactly('-'), |last| format!("-{}", exactly(last)));
                    }
                }
                result += "]";
            }
            _ => result += &exactly(character),
        }
    }
    Some(result)
}

/// Translates a LIKE pattern whose escape character is `escape`, or none, to Arrow's form, in which it is always a
/// backslash.
fn with_backslashes(pattern: &str, escape: &str) -> RowResult<String> {
    let mut chars = pattern.chars();
    let mut result = String::new();
    while let Some(mut character) = chars.next() {
        let escaped = escape.starts_with(character);
        if escaped {
            character = chars.next().ok_or("a LIKE pattern must not end with its escape character")?;
        }
        if character == '\\' || escaped && matches!(character, '%' | '_') {
            result.push('\\');
        }
        result.push(character);
    }
    Ok(result)
}

/// What a function does with its regular expression.
#[derive(Clone, Copy, PartialEq)]
enum RegexUse {
    /// It looks for matches anywhere in the text.
    Search,
    /// It tests whether the whole text matches.
    FullMatch,
    /// It replaces matches with its third argument.
    Replace,
}

/// Binds a function whose arguments are a text, a regular expression, values of the `extra` types, and optional flags.
/// A constant regular expression is compiled only once.
fn bind_regex<T: RowValue>(
    call: Call,
    usage: RegexUse,
    extra: &[arrow::datatypes::DataType],
    returns: arrow::datatypes::DataType,
    compute: fn(&Regex, &Row) -> T,
) -> Result<Value> {
    let last = 2 + extra.len();
    let call = call.reading(BuiltInData::Unicode).or_default(last, Value::constant("")).of(&[
        &[TEXT, TEXT],
        extra,
        &[TEXT],
    ]
    .concat())?;
    let flags = call.constant_text(last, "options")?;
    let whole = usage == RegexUse::FullMatch;
    if let Some(flag) = flags.chars().find(|flag| !"cilmnpsg".contains(*flag)) {
        return Err(invalid!("`{flag}` is not an option of `{}`; use c, i, l, m, n, p, s or g", call.name));
    }
    match call.args[1].as_text() {
        Some(pattern) => {
            let regex = compile(pattern, &flags, whole).map_err(Error::Invalid)?;
            if usage == RegexUse::Replace {
                call.args[2].as_text().map_or(Ok(()), |replacement| check_replacement(replacement, &regex))?;
            }
            call.map(returns, move |row| compute(&regex, row))
        }
        None => call.try_map(returns, move |row| Ok(compute(&compile(row.text(1), &flags, whole)?, row))),
    }
}

/// Compiles a pattern with DuckDB's `flags`. If `whole`, it must match the entire text.
fn compile(pattern: &str, flags: &str, whole: bool) -> RowResult<Regex> {
    let source = if flags.contains('l') { regex::escape(pattern) } else { from_re2(pattern) };
    let last_of = |choices: &[char]| flags.chars().rfind(|flag| choices.contains(flag));
    RegexBuilder::new(&if whole { format!(r"\A(?:{source})\z") } else { source })
        .case_insensitive(last_of(&['c', 'i']) == Some('i'))
        .dot_matches_new_line(last_of(&['m', 'n', 'p', 's']) == Some('s'))
        .build()
        .map_err(|error| {
            let error = error.to_string();
            format!("'{pattern}' is not a regular expression ({})", error.lines().last().unwrap_or_default())
        })
}

/// Translates a pattern from RE2, which DuckDB uses, to the regex crate's syntax. In RE2, `\d`, `\w`, `\s` and `\b`
/// know only ASCII, and `[`, `&&`, `--` and `~~` have no special meaning inside a class.
fn from_re2(pattern: &str) -> String {
    let mut chars = pattern.chars().peekable();
    let mut result = String::new();
    let mut in_class = false;
    while let Some(character) = chars.next() {
        match character {
            '\\' => match chars.next() {
                Some('d') => result += "[0-9]",
                Some('D') => result += "[^0-9]",
                Some('w') => result += "[0-9A-Za-z_]",
                Some('W') => result += "[^0-9A-Za-z_]",
                Some('s') => result += r"[\t\n\f\r ]",
                Some('S') => result += r"[^\t\n\f\r ]",
                Some(edge @ ('b' | 'B')) => result += &format!(r"(?-u:\{edge})"),
                Some(plain @ ('<' | '>')) => result.push(plain),
                other => result.extend(['\\'].into_iter().chain(other)),
            },
            '[' if !in_class => {
                in_class = true;
                result.extend([Some('['), chars.next_if_eq(&'^'), chars.next_if_eq(&']')].into_iter().flatten());
            }
            '[' if chars.peek() == Some(&':') => {
                result.extend(
                    ['['].into_iter().chain(chars.by_ref().take_while(|character| *character != ']')).chain([']']),
                );
            }
            '-' if in_class && result.ends_with('-') && !result.ends_with(r"\-") => result += r"\-",
            // A brace that starts neither a count nor the name in `\p{…}` or `\x{…}` stands for itself.
            '{' if !(starts_count(chars.clone())
                || [r"\p", r"\P", r"\x"].iter().any(|escape| result.ends_with(escape))) =>
            {
                result += r"\{";
            }
            '[' | '&' | '~' if in_class => result.extend(['\\', character]),
            _ => {
                in_class &= character != ']';
                result.push(character);
            }
        }
    }
    result
}

/// Whether the characters after a `{` are those of `{n}`, `{n,}` or `{n,m}`.
fn starts_count(mut rest: impl Iterator<Item = char>) -> bool {
    let mut commas = 0;
    rest.next().is_some_and(|first| first.is_ascii_digit())
        && rest.find(|c| {
            commas += usize::from(*c == ',');
            !(c.is_ascii_digit() || *c == ',' && commas == 1)
        }) == Some('}')
}

/// All matches in `text`. Unlike the regex crate's iterator, this also finds an empty match directly after another
/// match, as DuckDB does.
fn each_match<'a>(regex: &'a Regex, text: &'a str) -> impl Iterator<Item = Captures<'a>> {
    std::iter::successors(regex.captures(text), move |last| {
        let end = last.get_match().end();
        regex.captures_at(
            text,
            if last.get_match().is_empty() { end + text[end..].chars().next()?.len_utf8() } else { end },
        )
    })
}

/// The text of the group with this number, if it took part in the match.
fn group(found: &Captures, index: i64) -> Option<String> {
    Some(found.get(index.try_into().ok()?)?.as_str().to_owned())
}

/// Checks that each backslash in `replacement` is followed by another backslash, or by the number of a group of
/// `regex`.
fn check_replacement(replacement: &str, regex: &Regex) -> Result<()> {
    let names_group = |rest: &str| {
        rest.chars()
            .next()
            .and_then(|character| character.to_digit(10))
            .is_some_and(|n| (n as usize) < regex.captures_len())
    };
    if !replacement.replace(r"\\", "").split('\\').skip(1).all(names_group) {
        return Err(invalid!(
            "in the replacement '{replacement}', a backslash must come before another or the number of a group"
        ));
    }
    Ok(())
}

/// The text that replaces one match: `replacement`, with `\1` and the like replaced by their groups.
fn expand_replacement(replacement: &str, found: &Captures) -> String {
    let mut chars = replacement.chars();
    let mut result = String::new();
    while let Some(character) = chars.next() {
        match if character == '\\' { chars.next() } else { None } {
            Some(digit @ '0'..='9') => result.extend(group(found, i64::from(digit as u8 - b'0'))),
            escaped => result.push(escaped.unwrap_or(character)),
        }
    }
    result
}
