//! Extends sqlparser's DuckDB dialect where it differs from DuckDB's own grammar.

mod operands;

use std::{any::TypeId, cell::Cell};

use sqlparser::{
    ast::{Expr, UnaryOperator},
    dialect::{Dialect, DuckDbDialect, Precedence},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::Token,
};

use super::chain::size;

// The precedence of operators. A higher number binds more tightly.
const IS: u8 = 17;
const COMPARISON: u8 = 18;
const MEMBERSHIP: u8 = 20;
const OTHER: u8 = 25;
const POWER: u8 = 42;
const TIME_ZONE: u8 = 44;
const SIGN: u8 = 46;

/// Keywords that cannot start an operand, even as a column's name.
const NEVER_OPERANDS: [Keyword; 14] = {
    use Keyword::*;
    [AND, AS, ELSE, END, FROM, GROUP, HAVING, LIMIT, OR, ORDER, SELECT, THEN, WHEN, WHERE]
};

/// Our sqlparser dialect.
#[derive(Debug)]
pub(super) struct Grammar {
    /// How many more operands may be parsed. Without a budget, backtracking over a mistake could take exponential time.
    budget: Cell<usize>,
}

impl Grammar {
    /// A grammar with a budget that is enough for SQL of this length.
    pub fn for_length(bytes: usize) -> Self {
        Self { budget: Cell::new(50_000 + 4 * bytes) }
    }

    /// Charges `operands` to the budget. `None` stands for an expression that is too deep to count, and always fails.
    fn spend(&self, operands: Option<usize>) -> Result<(), ParserError> {
        let left = operands.and_then(|operands| self.budget.get().checked_sub(operands));
        left.map(|left| self.budget.set(left)).ok_or(ParserError::RecursionLimitExceeded)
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
    /// sqlparser accepts `//` and `STRUCT(…)` only when the dialect reports exactly this type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<DuckDbDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        DuckDbDialect.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        // Hindi, Thai and other scripts write words with marks that do not count as letters.
        DuckDbDialect.is_identifier_part(c) || unicode_ident::is_xid_continue(c)
    }

    supports! {
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_from_first_select,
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
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }

    /// In `a JOIN b JOIN c ON x ON y`, the inner join is the right side of the outer one.
    fn supports_left_associative_joins_without_parens(&self) -> bool {
        false
    }

    /// For an unreserved keyword, sqlparser discards a syntax error and tries the keyword as a name, which hides the
    /// real error.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::NOT | Keyword::CASE | Keyword::CAST)
            || DuckDbDialect.is_reserved_for_identifier(keyword)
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
            Token::CustomBinaryOperator(_) => MEMBERSHIP,
            Token::StringConcat | Token::Tilde | Token::ExclamationMarkTilde | Token::DoubleTilde => OTHER,
            Token::TildeAsterisk | Token::ExclamationMarkTildeAsterisk => OTHER,
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if let Err(exhausted) = self.spend(Some(1)) {
            return Some(Err(exhausted));
        }
        if let Some(parsed) = operands::parse(parser) {
            return Some(parsed);
        }
        // If an operand is missing, sqlparser would read the next keyword as a column and report the mistake too late.
        if matches!(parser.peek_token_ref().token, Token::Word(ref word) if NEVER_OPERANDS.contains(&word.keyword)) {
            return Some(parser.expected("an expression", parser.peek_token()));
        }
        let negate = |operand| Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(operand) };
        parser.consume_token(&Token::Minus).then(|| parser.parse_subexpr(SIGN).map(negate))
    }

    /// Parses the infix operators that sqlparser gets wrong. Each must copy its left operand, which is charged to the
    /// budget.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, _: u8) -> Option<Result<Expr, ParserError>> {
        let negated = parser.peek_keyword(Keyword::NOT);
        let [word, after] = [0, 1].map(|ahead| &parser.peek_nth_token_ref(usize::from(negated) + ahead).token);
        let is_in = matches!(word, Token::Word(word) if word.keyword == Keyword::IN);
        let in_brackets = *after == Token::LParen;
        // sqlparser would read a list that starts with a subquery as just that subquery.
        if is_in && (!in_brackets || operands::starts_with_subquery(parser, usize::from(negated) + 2)) {
            (0..=usize::from(negated)).for_each(|_| parser.advance_token());
            return Some(self.spend(size(left)).and_then(|()| {
                let expr = Box::new(left.clone());
                Ok(match in_brackets {
                    true => Expr::InList { expr, list: operands::bracketed(parser)?, negated },
                    false => Expr::InUnnest { expr, array_expr: Box::new(parser.parse_subexpr(MEMBERSHIP)?), negated },
                })
            }));
        }
        // sqlparser would include a following `AND` in the right side of these operators.
        let operator = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(
            self.spend(size(left))
                .and_then(|()| parser.parse_subexpr(IS))
                .map(|right| operator(Box::new(left.clone()), Box::new(right))),
        )
    }
}
