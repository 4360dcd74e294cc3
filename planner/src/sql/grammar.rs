//! DuckDB's grammar, where sqlparser's version of it falls short.

use std::{any::TypeId, cell::Cell};

use sqlparser::{
    ast::{Expr, UnaryOperator},
    dialect::{Dialect, DuckDbDialect, Precedence},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, TokenWithSpan},
};

use crate::Result;

// How tightly operators bind, from the loosest.
const IS: u8 = 17;
const COMPARISON: u8 = 18;
const MEMBERSHIP: u8 = 20;
const OTHER: u8 = 25;
const POWER: u8 = 42;
const TIME_ZONE: u8 = 44;
const SIGN: u8 = 46;

#[derive(Debug)]
pub(super) struct Grammar {
    /// How many more operands may be parsed. Backtracking could otherwise take exponential time over a mistake.
    fuel: Cell<usize>,
}

impl Grammar {
    pub fn for_length(bytes: usize) -> Self {
        Self { fuel: Cell::new(50_000 + 4 * bytes) }
    }
}

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for Grammar {
    /// sqlparser reads `//` and `STRUCT(…)` only for a dialect of this very type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<DuckDbDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        DuckDbDialect.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        DuckDbDialect.is_identifier_part(c)
    }

    supports! {
        allow_extract_single_quotes,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_order_by_all,
        supports_select_wildcard_exclude,
        supports_select_wildcard_rename,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_trailing_commas,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Colon => 1,
            Precedence::Is => IS,
            Precedence::Eq => COMPARISON,
            Precedence::Between | Precedence::Like => MEMBERSHIP,
            Precedence::Ampersand | Precedence::Caret | Precedence::Pipe | Precedence::PgOther => OTHER,
            Precedence::AtTz => TIME_ZONE,
            other => DuckDbDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(match parser.peek_token_ref().token {
            Token::Colon => 0,
            Token::Caret => POWER,
            Token::StringConcat | Token::Tilde | Token::ExclamationMarkTilde | Token::DoubleTilde => OTHER,
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(fuel) = self.fuel.get().checked_sub(1) else { return Some(Err(ParserError::RecursionLimitExceeded)) };
        self.fuel.set(fuel);
        let negate = |operand| Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(operand) };
        parser.consume_token(&Token::Minus).then(|| parser.parse_subexpr(SIGN).map(negate))
    }

    /// sqlparser would let the right side of `IS DISTINCT FROM` swallow a following `AND`.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, _: u8) -> Option<Result<Expr, ParserError>> {
        let operator = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        if matches!(left, Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..)) {
            return Some(parser.expected("brackets around the first IS DISTINCT FROM", parser.peek_token()));
        }
        Some(parser.parse_subexpr(IS).map(|right| operator(Box::new(left.clone()), Box::new(right))))
    }
}

fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// Respells what sqlparser cannot read, and refuses what it would misread. `tokens` hold no whitespace.
pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut result: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let keyword = |word| TokenWithSpan::new(Token::make_keyword(word), token.span);
        let before = |back: usize| result.len().checked_sub(back).map_or(&Token::EOF, |index| &result[index].token);
        let next = tokens.peek().map_or(&Token::EOF, |next| &next.token);
        match &token.token {
            Token::Mul if *next == Token::Mul => {
                tokens.next();
                result.push(TokenWithSpan::new(Token::Caret, token.span));
            }
            Token::LParen if is_word(before(1), "filter") && *before(2) == Token::RParen && !is_word(next, "where") => {
                result.extend([token.clone(), keyword("WHERE")]);
            }
            // These two would be taken for aliases.
            word if is_word(word, "isnull") && *next != Token::LParen => {
                result.extend([keyword("IS"), keyword("NULL")])
            }
            word if is_word(word, "positional") && is_word(next, "join") => {
                return Err(super::unsupported("POSITIONAL JOIN"));
            }
            _ => result.push(token),
        }
    }
    Ok(result)
}
