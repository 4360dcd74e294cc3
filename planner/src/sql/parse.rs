//! Parses SQL text. Each entry point accepts exactly one query, expression or select list, so a builder's fragment
//! cannot inject more.

use sqlparser::{
    ast::{Expr, Query, SelectItem, VisitMut},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, TokenWithSpan, Tokenizer},
};

use super::{
    chain::balance,
    grammar::Grammar,
    limits,
    respell::{is_word, respell},
    shorthand, table_operator,
    token_tree::Tree,
};
use crate::{Result, dialect::types::quoted, error::invalid};

/// SQL that has been split into tokens and found to be within the limits.
pub(crate) struct SqlTokens {
    tokens: Vec<TokenWithSpan>,
    pub bytes: usize,
    /// The significant tokens in a normal form. It does not depend on layout, letter case or comments.
    pub normal_form: Vec<String>,
}

impl SqlTokens {
    /// Tokenizes `sql`, and checks it against the limits.
    pub fn new(sql: &str) -> Result<Self> {
        limits::check_length(sql)?;
        let text = sql.trim_start_matches('\u{feff}');
        let tokens = Tokenizer::new(&Grammar::for_length(0), text).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| syntax_error(&error.to_string()))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        while tokens.pop_if(|last| last.token == Token::SemiColon).is_some() {}
        limits::check_tokens(&tokens)?;
        Ok(Self { normal_form: normal_form(&tokens), tokens, bytes: sql.len() })
    }

    /// Parses one read-only query.
    pub fn query(self) -> Result<Box<Query>> {
        let respelled = self.respelled(true)?;
        let starts_query = |token: &Token| match token {
            Token::Word(word) => {
                [Keyword::SELECT, Keyword::FROM, Keyword::WITH, Keyword::VALUES].contains(&word.keyword)
            }
            other => *other == Token::LParen,
        };
        match respelled.tokens.first().map(|first| &first.token) {
            Some(first) if starts_query(first) => respelled.parse("query", |parser| parser.parse_query()),
            Some(first) if is_word(first, &["pivot", "unpivot"]) => Err(invalid!(
                "syntax error: write `PIVOT table ON column USING aggregate`, or `UNPIVOT table ON columns INTO NAME a VALUE b`"
            )),
            Some(first) => {
                Err(invalid!("SQL here can only read, so it starts with SELECT, FROM, WITH or VALUES, not `{first}`"))
            }
            None => Err(invalid!("the query is empty")),
        }
    }

    /// Parses one expression.
    pub fn expression(self) -> Result<Expr> {
        self.respelled(false)?.parse("expression", |parser| parser.parse_expr())
    }

    /// Parses one select list.
    pub fn select_list(self) -> Result<Vec<SelectItem>> {
        self.respelled(false)?.parse("select list", |parser| parser.parse_projection())
    }

    /// The tokens in the form that sqlparser can parse. `is_query` says whether they are a whole query.
    fn respelled(mut self, is_query: bool) -> Result<Self> {
        let trees = shorthand::expand(Tree::of(std::mem::take(&mut self.tokens)), shorthand::Holds::Other);
        Tree::flatten(table_operator::rewrite(trees, is_query), &mut self.tokens);
        // The rewrites add brackets, and a chain of them could make a deeper tree than the text did.
        limits::check_tokens(&self.tokens)?;
        Ok(Self { tokens: respell(self.tokens)?, ..self })
    }

    /// Calls `parse`, and fails if any token is left over. `what` names the expected input in errors.
    fn parse<T: VisitMut>(self, what: &str, parse: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
        let grammar = Grammar::for_length(self.bytes);
        let parser = Parser::new(&grammar).with_recursion_limit(6 * limits::MAX_NESTING);
        let mut parser = parser.with_tokens_with_locations(self.tokens);
        let parsed = parse(&mut parser).and_then(|parsed| match parser.peek_token() {
            end if end.token == Token::EOF => Ok(parsed),
            more => parser.expected(&format!("the end of one {what}"), more),
        });
        let mut parsed = parsed.map_err(|error| match error {
            ParserError::RecursionLimitExceeded => limits::too_deep(),
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => syntax_error(&message),
        })?;
        balance(&mut parsed)?;
        Ok(parsed)
    }
}

/// The tokens that a definition's fingerprint is made from. They are taken before any rewriting, so that a change to
/// the grammar does not change fingerprints.
fn normal_form(tokens: &[TokenWithSpan]) -> Vec<String> {
    let at = |position: Option<usize>| position.and_then(|at| tokens.get(at)).map_or(&Token::EOF, |token| &token.token);
    let spell = |(position, TokenWithSpan { token, .. }): (usize, &TokenWithSpan)| {
        let before = at(position.checked_sub(1));
        let next = at(Some(position + 1));
        let is_keyword = |words| is_word(token, words) && *before != Token::Period && !is_word(before, &["as"]);
        match token {
            _ if is_keyword(&["as", "asc", "inner", "outer"][..]) => None,
            // These words must differ from their quoted forms, which are column names.
            Token::Word(word) if is_word(token, &["null", "true", "false", "all"]) => Some(word.value.to_uppercase()),
            Token::Word(word) => Some(quoted(&word.value.to_lowercase())),
            Token::Comma if *next == Token::EOF || is_word(next, &["from"]) => None,
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Some(format!("'{text}")),
            other => Some(other.to_string()),
        }
    };
    tokens.iter().enumerate().filter_map(spell).collect()
}

/// Rewords one of sqlparser's messages as our error.
fn syntax_error(message: &str) -> crate::Error {
    let message =
        message.replace("Expected:", "expected").replace("found: EOF", "found the end").replace("found:", "found");
    invalid!("syntax error: {}", message.replace("Line:", "line").replace("Column:", "column"))
}
