//! Rewrites the tokens that sqlparser cannot parse, or would parse wrongly, into ones that it can.

use sqlparser::{
    ast::{Expr, Value},
    keywords::Keyword,
    tokenizer::{Token, TokenWithSpan, Word},
};

use super::unsupported;
use crate::{Result, dialect::windows::Exclusion};

/// The marker for a percentage: `LIMIT 5%` is rewritten as `LIMIT 5 % <marker>`.
pub(super) const PERCENT: &str = "PERCENT";

/// A window frame's `EXCLUDE` clauses. Each is rewritten as a marker among the window's partition keys.
const EXCLUSIONS: [(&str, Exclusion); 4] = [
    ("EXCLUDE NO OTHERS", Exclusion::Nothing),
    ("EXCLUDE CURRENT ROW", Exclusion::CurrentRow),
    ("EXCLUDE GROUP", Exclusion::Group),
    ("EXCLUDE TIES", Exclusion::Ties),
];

/// The text of the marker that `sql` is, if any. A marker carries syntax that sqlparser's tree cannot represent. It is
/// a placeholder token that no user's text can produce.
pub(super) fn mark_of(sql: &Expr) -> Option<&str> {
    match sql {
        Expr::Value(value) if let Value::Placeholder(mark) = &value.value => Some(mark),
        _ => None,
    }
}

/// The `EXCLUDE` clause that the partition `key` is a marker for, if any.
pub(super) fn exclusion_of(key: &Expr) -> Option<Exclusion> {
    EXCLUSIONS.iter().find(|(words, _)| mark_of(key) == Some(words)).map(|(_, exclusion)| *exclusion)
}

/// Whether `token` is one of `words`, unquoted and in any letter case.
pub(super) fn is_word(token: &Token, words: &[&str]) -> bool {
    matches!(token, Token::Word(found)
        if found.quote_style.is_none() && words.iter().any(|word| found.value.eq_ignore_ascii_case(word)))
}

/// Applies all rewrites. `tokens` must not contain whitespace.
pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let tokens = with_exclusions_marked(tokens);
    let mut bare_froms = bare_froms(&tokens).into_iter().peekable();
    let mut result: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut tokens = tokens.into_iter().enumerate().peekable();
    while let Some((position, TokenWithSpan { token, span })) = tokens.next() {
        let before = |back: usize| result.len().checked_sub(back).map_or(&Token::EOF, |index| &result[index].token);
        let next = tokens.peek().map_or(&Token::EOF, |(_, next)| &next.token);
        let keyword = Token::make_keyword;
        let spelling = match token {
            from if bare_froms.next_if_eq(&position).is_some() => vec![keyword("SELECT"), Token::Mul, from],
            Token::Mul if *next == Token::Mul => {
                tokens.next();
                vec![Token::Caret]
            }
            Token::Lt if *next == Token::Arrow => {
                tokens.next();
                vec![Token::CustomBinaryOperator("<->".into())]
            }
            operator @ (Token::Spaceship | Token::CaretAt | Token::Overlap) => {
                vec![Token::CustomBinaryOperator(operator.to_string())]
            }
            Token::EscapedStringLiteral(text) => vec![Token::SingleQuotedString(text)],
            Token::LParen
                if is_word(before(1), &["filter"]) && *before(2) == Token::RParen && !is_word(next, &["where"]) =>
            {
                vec![Token::LParen, keyword("WHERE")]
            }
            from if is_word(&from, &["from"])
                && is_word(before(1), &["both", "leading", "trailing"])
                && is_word(before(3), &["trim"]) =>
            {
                vec![]
            }
            hint if is_word(before(1), &["as"])
                && (is_word(&hint, &["not"]) && is_word(next, &["materialized"])
                    || is_word(&hint, &["materialized"]) && *next == Token::LParen) =>
            {
                vec![]
            }
            // sqlparser cannot parse DuckDB's ASOF JOIN. It accepts GLOBAL before any join, so that serves as a marker.
            asof if is_word(&asof, &["asof"])
                && is_word(next, &["join", "inner", "left", "right", "full", "semi", "anti"]) =>
            {
                vec![keyword("GLOBAL")]
            }
            percent
                if is_word(before(2), &["limit"])
                    && matches!(before(1), Token::Number(..))
                    && (percent == Token::Mod || is_word(&percent, &["percent"]))
                    && (matches!(next, Token::EOF | Token::RParen) || is_word(next, &["offset"])) =>
            {
                vec![Token::Mod, Token::Placeholder(PERCENT.into())]
            }
            // sqlparser would read the following words as aliases.
            not if is_word(&not, &["not"]) && is_word(next, &["glob"]) => {
                tokens.next();
                vec![Token::CustomBinaryOperator("NOT GLOB".into())]
            }
            glob if is_word(&glob, &["glob"])
                && *before(1) != Token::Period
                && !is_word(before(1), &["as", "from"]) =>
            {
                vec![Token::CustomBinaryOperator("GLOB".into())]
            }
            word if is_word(&word, &["isnull"]) && *next != Token::LParen => vec![keyword("IS"), keyword("NULL")],
            word if is_word(&word, &["positional"]) && is_word(next, &["join"]) => {
                return Err(unsupported(format!("{word} {next}")));
            }
            Token::Word(word) if is_plain_name(word.keyword, before(1), next) => {
                vec![Token::Word(Word { keyword: Keyword::NoKeyword, ..word })]
            }
            token => {
                result.push(TokenWithSpan::new(token, span));
                continue;
            }
        };
        result.extend(spelling.into_iter().map(|token| TokenWithSpan::new(token, span)));
    }
    Ok(result)
}

/// Replaces each `EXCLUDE` clause of a window frame with its marker.
fn with_exclusions_marked(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut result = Vec::<TokenWithSpan>::with_capacity(tokens.len());
    let mut open = Vec::new();
    for token in tokens {
        let ends_frame = |words: &&str| {
            let mut back = result.iter().rev().map(|token| &token.token);
            words.rsplit(' ').all(|word| back.next().is_some_and(|token| is_word(token, &[word])))
                && back.next().is_some_and(|token| is_word(token, &["preceding", "following", "row"]))
        };
        if token.token == Token::LParen {
            open.push(result.len() + 1);
        } else if token.token == Token::RParen
            && let Some(start) = open.pop()
            && let Some(words) = EXCLUSIONS.into_iter().map(|(words, _)| words).find(ends_frame)
        {
            result.truncate(result.len() - words.split(' ').count());
            let is_named = !is_word(&result[start].token, &["partition", "order", "rows", "range", "groups"]);
            let at = start + usize::from(is_named);
            let mark = Token::Placeholder(words.into());
            let (at, added) = match result.get(at).is_some_and(|next| is_word(&next.token, &["partition"])) {
                true => (result.len().min(at + 2), vec![mark, Token::Comma]),
                false => (at, vec![Token::make_keyword("PARTITION"), Token::make_keyword("BY"), mark]),
            };
            result.splice(at..at, added.into_iter().map(|added| TokenWithSpan::new(added, token.span)));
        }
        result.push(token);
    }
    result
}

/// Whether a word that sqlparser reserves is, at this place in DuckDB's SQL, only a name.
fn is_plain_name(keyword: Keyword, before: &Token, next: &Token) -> bool {
    use Keyword as K;
    match keyword {
        // A function that is called on a value, as in `name.trim()`.
        _ if *before == Token::Period && *next == Token::LParen => true,
        K::CLUSTER | K::CONNECT | K::DISTRIBUTE | K::EXPLAIN | K::FORMAT | K::GLOBAL | K::MATCH_CONDITION => true,
        K::MATCH_RECOGNIZE | K::MINUS | K::OPEN | K::OUTPUT | K::PREWHERE | K::SAMPLE | K::SET | K::SETTINGS => true,
        K::SORT | K::START | K::TOP | K::VIEW => true,
        K::CURRENT_DATE | K::CURRENT_TIME | K::CURRENT_TIMESTAMP | K::LOCALTIME | K::LOCALTIMESTAMP => true,
        K::CUBE | K::EXISTS | K::ROLLUP | K::TRIM | K::VALUES => *next != Token::LParen,
        K::EXCLUDE => *before != Token::Mul,
        K::PARTITION => !is_word(next, &["by"]),
        K::INTERVAL => !matches!(next, Token::Number(..) | Token::SingleQuotedString(_) | Token::LParen | Token::Minus),
        _ => false,
    }
}

/// The positions, in order, of each `FROM` that begins a query with no `SELECT`.
fn bare_froms(tokens: &[TokenWithSpan]) -> Vec<usize> {
    /// The parsing state of the query inside one pair of brackets.
    #[derive(Clone, Copy, PartialEq)]
    enum Progress {
        Start,
        With,
        From(usize),
        Past,
    }
    let mut found = Vec::new();
    let mut open = Vec::new();
    let mut progress = Progress::Start;
    for (position, token) in tokens.iter().map(|token| &token.token).chain([&Token::EOF]).enumerate() {
        let ends = matches!(token, Token::RParen | Token::EOF) || is_word(token, &["union", "except", "intersect"]);
        if let (Progress::From(from), true) = (progress, ends) {
            found.push(from);
        }
        progress = match (token, progress) {
            (Token::LParen, _) => {
                open.push(if progress == Progress::Start { Progress::Past } else { progress });
                Progress::Start
            }
            (Token::RParen, _) => open.pop().unwrap_or(Progress::Past),
            _ if ends => Progress::Start,
            _ if is_word(token, &["select"]) => Progress::Past,
            (_, Progress::Start | Progress::With) if is_word(token, &["from"]) => Progress::From(position),
            (_, Progress::Start) if is_word(token, &["with"]) => Progress::With,
            (_, Progress::Start) if !is_word(token, &["all", "distinct", "by", "name"]) => Progress::Past,
            _ => progress,
        };
    }
    found.sort_unstable();
    found
}
