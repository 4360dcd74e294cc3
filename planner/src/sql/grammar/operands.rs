//! Parses the kinds of operand that sqlparser cannot.

use sqlparser::{
    ast::{
        Array, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
        LambdaFunction, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens, TypedString,
    },
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, Word},
};

type Parsed<T> = Result<T, ParserError>;

const SET_OPERATORS: [Keyword; 3] = [Keyword::UNION, Keyword::EXCEPT, Keyword::INTERSECT];

/// Parses the next operand if it is of a kind that this file handles. Otherwise it returns `None` and consumes nothing.
pub(super) fn parse(parser: &mut Parser) -> Option<Parsed<Expr>> {
    let [first, second, third] = parser.peek_tokens_ref().map(|token| &token.token);
    let before = if parser.index() == 0 { &Token::Comma } else { &parser.get_current_token().token };
    let starts_entry = *before == Token::Comma || matches!(keyword(before), Keyword::SELECT | Keyword::DISTINCT);
    let is_compound = || after_subquery(parser, 0).is_some_and(|next| SET_OPERATORS.contains(&keyword(next)));
    match (first, keyword(first), second) {
        (_, Keyword::LAMBDA, Token::Word(_)) if matches!(third, Token::Colon | Token::Comma) => {
            parser.maybe_parse(lambda).transpose()
        }
        (_, Keyword::FROM | Keyword::VALUES, _) if *before == Token::LParen => Some(subquery(parser)),
        (Token::LParen, _, Token::RParen) => Some(bracketed(parser).map(Expr::Tuple)),
        (Token::LParen, ..) if *before == Token::LParen && is_compound() => Some(subquery(parser)),
        (Token::Word(word), _, Token::SingleQuotedString(_)) if is_timestamp_type(word) => Some(typed_literal(parser)),
        (Token::LBracket, ..) => Some(list(parser)),
        (Token::Word(_), _, Token::Colon) if starts_entry => Some(prefix_alias(parser)),
        (_, Keyword::ROLLUP, Token::LParen) => Some(grouping(parser, 1).map(Expr::Rollup)),
        (_, Keyword::CUBE, Token::LParen) => Some(grouping(parser, 1).map(Expr::Cube)),
        (_, Keyword::GROUPING, _) if keyword(second) == Keyword::SETS => {
            Some(grouping(parser, 2).map(Expr::GroupingSets))
        }
        _ => None,
    }
}

/// Whether the tokens from `ahead` on are a bracketed subquery that starts an expression, rather than a longer query.
pub(super) fn starts_with_subquery(parser: &Parser, ahead: usize) -> bool {
    after_subquery(parser, ahead).is_some_and(|next| {
        *next != Token::RParen
            && !SET_OPERATORS.contains(&keyword(next))
            && !matches!(keyword(next), Keyword::ORDER | Keyword::LIMIT | Keyword::OFFSET)
    })
}

/// Whether `word` is one of the timestamp types that sqlparser does not know.
fn is_timestamp_type(word: &Word) -> bool {
    let names = ["timestamp_s", "timestamp_ms", "timestamp_us", "timestamp_ns", "timestamptz_ns"];
    word.quote_style.is_none() && names.iter().any(|name| word.value.eq_ignore_ascii_case(name))
}

/// A type followed by a string, such as `TIMESTAMP_NS '2026-01-01'`.
fn typed_literal(parser: &mut Parser) -> Parsed<Expr> {
    let data_type = parser.parse_data_type()?;
    Ok(Expr::TypedString(TypedString { data_type, value: parser.parse_value()?, uses_odbc_syntax: false }))
}

/// `(a, b, …)`.
pub(super) fn bracketed(parser: &mut Parser) -> Parsed<Vec<Expr>> {
    parser.expect_token(&Token::LParen)?;
    let items = parser.parse_comma_separated0(Parser::parse_expr, Token::RParen)?;
    parser.expect_token(&Token::RParen).map(|_| items)
}

/// The keyword that `token` is, or `NoKeyword`.
fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// If the tokens from `ahead` on are a query in brackets, returns the token after the closing brackets.
fn after_subquery<'a>(parser: &'a Parser, ahead: usize) -> Option<&'a Token> {
    let tokens = (parser.index() + ahead..).map(|index| &parser.token_at(index).token);
    let (mut depth, first) = tokens.clone().enumerate().find(|(_, token)| **token != Token::LParen)?;
    if depth == 0 || !matches!(keyword(first), Keyword::SELECT | Keyword::WITH | Keyword::FROM | Keyword::VALUES) {
        return None;
    }
    let mut rest = tokens.skip(depth);
    while depth > 0 {
        match rest.next()? {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return None,
            _ => {}
        }
    }
    rest.next()
}

fn subquery(parser: &mut Parser) -> Parsed<Expr> {
    parser.parse_query().map(Expr::Subquery)
}

/// Skips `words` keywords, and parses the entries of `ROLLUP`, `CUBE` or `GROUPING SETS`. Entries may be nested.
fn grouping(parser: &mut Parser, words: usize) -> Parsed<Vec<Vec<Expr>>> {
    (0..words).for_each(|_| parser.advance_token());
    parser.expect_token(&Token::LParen)?;
    let entries = parser.parse_comma_separated(|parser| Ok(vec![parser.parse_expr()?]))?;
    parser.expect_token(&Token::RParen).map(|_| entries)
}

/// `name: expression`.
fn prefix_alias(parser: &mut Parser) -> Parsed<Expr> {
    let name = parser.parse_identifier()?;
    parser.expect_token(&Token::Colon)?;
    Ok(Expr::Named { name, expr: Box::new(parser.parse_expr()?) })
}

/// `lambda x, i: body`.
fn lambda(parser: &mut Parser) -> Parsed<Expr> {
    parser.expect_keyword(Keyword::LAMBDA)?;
    let names = parser.parse_comma_separated(Parser::parse_identifier)?;
    parser.expect_token(&Token::Colon)?;
    Ok(lambda_of(names, parser.parse_expr()?))
}

/// Builds the syntax tree of a lambda.
fn lambda_of(names: Vec<Ident>, body: Expr) -> Expr {
    let params = names.into_iter().map(|name| LambdaFunctionParameter { name, data_type: None }).collect();
    let params = OneOrManyWithParens::Many(params);
    let body = Box::new(body);
    Expr::Lambda(LambdaFunction { params, body, syntax: LambdaSyntax::LambdaKeyword })
}

/// `[a, b, …]`, or `[body FOR x IN list IF test]`.
fn list(parser: &mut Parser) -> Parsed<Expr> {
    parser.expect_token(&Token::LBracket)?;
    let mut elem = parser.parse_comma_separated0(Parser::parse_expr, Token::RBracket)?;
    let list = if elem.len() == 1 && parser.parse_keyword(Keyword::FOR) {
        let names = parser.parse_comma_separated(Parser::parse_identifier)?;
        parser.expect_keyword(Keyword::IN)?;
        let mut items = parser.parse_expr()?;
        // A second name is the item's position. Filtering first would change positions, so `IF` allows only one name.
        if names.len() == 1 && parser.parse_keyword(Keyword::IF) {
            items = call("list_filter", [items, lambda_of(names.clone(), parser.parse_expr()?)]);
        }
        call("list_apply", [items, lambda_of(names, elem.remove(0))])
    } else {
        Expr::Array(Array { elem, named: false })
    };
    parser.expect_token(&Token::RBracket).map(|_| list)
}

/// Builds the syntax tree of the call `name(args)`.
fn call(name: &str, args: [Expr; 2]) -> Expr {
    let args = args.map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).into();
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: vec![] }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    })
}
