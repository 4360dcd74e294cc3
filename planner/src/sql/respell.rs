//! Respells, token by token, what sqlparser cannot read or would misread.

use sqlparser::{
    keywords::Keyword,
    tokenizer::{Token, TokenWithSpan, Word},
};

use super::unsupported;
use crate::Result;

pub(super) fn is_word(token: &Token, words: &[&str]) -> bool {
    matches!(token, Token::Word(found)
        if found.quote_style.is_none() && words.iter().any(|word| found.value.eq_ignore_ascii_case(word)))
}

/// `tokens` hold no whitespace.
pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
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
            // sqlparser knows only another system's ASOF JOIN. GLOBAL is a mark that it accepts before any join.
            asof if is_word(&asof, &["asof"]) && is_word(next, &["join", "inner", "left"]) => vec![keyword("GLOBAL")],
            // The rest would be taken for aliases.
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

/// Whether a word that sqlparser reserves is, at this place in DuckDB's SQL, only a name.
fn is_plain_name(keyword: Keyword, before: &Token, next: &Token) -> bool {
    use Keyword as K;
    match keyword {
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
    /// How far the query between one pair of brackets has come.
    #[derive(Clone, Copy, PartialEq)]
    enum Progress {
        Start,
        With,
        From(usize),
        Past,
    }
    let (mut found, mut open, mut progress) = (Vec::new(), Vec::new(), Progress::Start);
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
