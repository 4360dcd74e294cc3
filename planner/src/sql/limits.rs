//! The limits that keep any SQL from exhausting the stack, memory or time.

use datafusion::{
    common::tree_node::{TreeNode, TreeNodeRecursion},
    logical_expr::{Expr, LogicalPlan},
};
use sqlparser::{
    keywords::Keyword,
    tokenizer::{Token, TokenWithSpan},
};

use crate::{Error, Result};

/// The longest SQL text.
const MAX_BYTES: usize = 4 << 20;
/// The deepest nesting of expressions, subqueries or joins.
pub(crate) const MAX_NESTING: usize = 128;
/// The most columns in any result.
const MAX_COLUMNS: usize = 4096;
/// The longest chain such as `a OR b OR …`. The parser builds a tree of that depth before we can balance it.
const MAX_CHAIN: usize = 32_768;
/// The deepest bound expression or plan. One level of SQL can become several, such as a cast and a comparison key.
pub(super) const MAX_BOUND_DEPTH: usize = 4 * MAX_NESTING;
/// The most nodes in one bound expression.
const MAX_EXPRESSION_NODES: usize = 2_500_000;
/// The most nodes in one plan, counting a shared part each time that it is used.
const MAX_PLAN_NODES: usize = 20_000;
/// How many more expressions may be bound than the SQL has bytes.
const MAX_REPEATS: usize = 300_000;

/// Runs `work` on a stack that is large enough for the deepest tree that the limits allow. Unused pages take no memory.
pub(crate) fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(192 << 20, 256 << 20, work)
}

/// The error for SQL that is nested too deeply.
pub(crate) fn too_deep() -> Error {
    Error::Limit(format!(
        "this SQL nests more than {MAX_NESTING} deep, counting each operator in a chain; split it into steps"
    ))
}

pub(super) fn check_length(sql: &str) -> Result<()> {
    match sql.len() {
        0..=MAX_BYTES => Ok(()),
        bytes => {
            Err(Error::Limit(format!("this SQL is {bytes} bytes, past the limit of 4 MiB; load its values as a table")))
        }
    }
}

pub(crate) fn check_columns(count: usize) -> Result<()> {
    match count {
        0..=MAX_COLUMNS => Ok(()),
        _ => {
            Err(Error::Limit(format!("this result has {count} columns, past the limit of {MAX_COLUMNS}; select fewer")))
        }
    }
}

/// Estimates the depth of the syntax tree from the tokens, and refuses deep SQL before parsing. Even dropping a very
/// deep tree would overflow the stack.
pub(super) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    /// What has been seen between a pair of brackets.
    #[derive(Default)]
    struct Bracket {
        /// Operators since the last comma.
        operators: usize,
        set_operators: usize,
        /// The depth of the deepest bracket since the last comma.
        inner: usize,
        deepest: usize,
    }
    let mut current = Bracket::default();
    let mut open = Vec::new();
    let mut dots = 0;
    for token in tokens {
        dots = if matches!(token.token, Token::Word(_)) {
            dots
        } else if token.token == Token::Period {
            dots + 1
        } else {
            0
        };
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => open.push(std::mem::take(&mut current)),
            Token::RParen | Token::RBracket | Token::RBrace => {
                let closed = std::mem::replace(&mut current, open.pop().unwrap_or_default());
                current.inner = current.inner.max(closed.deepest + 1);
                current.operators += usize::from(token.token == Token::RBracket);
            }
            Token::Comma => (current.operators, current.inner) = (0, 0),
            Token::Word(word) => match word.keyword {
                Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS => current.set_operators += 1,
                Keyword::NoKeyword | Keyword::WHEN | Keyword::THEN => {}
                _ => current.operators += 1,
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {}
            _ => current.operators += 1,
        }
        current.deepest = current.deepest.max(current.operators + current.inner + current.set_operators);
        if open.len().max(dots) > MAX_NESTING || current.deepest > MAX_CHAIN {
            return Err(too_deep());
        }
    }
    Ok(())
}

/// Refuses SQL that expands to many more expressions than its text contains.
pub(super) fn check_work(expressions: usize, source_bytes: usize) -> Result<()> {
    if expressions > source_bytes + MAX_REPEATS {
        return Err(Error::Limit(format!(
            "this SQL repeats its parts over {MAX_REPEATS} times, through COLUMNS, PIVOT or WINDOW; split it into steps"
        )));
    }
    Ok(())
}

/// Refuses an expression that has grown too large by repeating its operands or other columns' definitions.
pub(super) fn check_expression(expr: &Expr, source_bytes: usize) -> Result<()> {
    fn visit(expr: &Expr, depth: usize, budget: &mut usize) -> bool {
        let within = depth <= MAX_BOUND_DEPTH && budget.checked_sub(1).inspect(|left| *budget = *left).is_some();
        within && all_hold(expr.apply_children(|child| Ok(proceed_if(visit(child, depth + 1, budget)))))
    }
    if visit(expr, 0, &mut (20_000 + 2 * source_bytes).min(MAX_EXPRESSION_NODES)) { Ok(()) } else { Err(too_deep()) }
}

/// Refuses a plan that is too deep, or that repeats its named parts too often.
pub(crate) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    fn visit(plan: &LogicalPlan, depth: usize, budget: &mut usize) -> bool {
        let within = depth <= MAX_BOUND_DEPTH && budget.checked_sub(1).inspect(|left| *budget = *left).is_some();
        let mut below = |child: &LogicalPlan| Ok(proceed_if(visit(child, depth + 1, budget)));
        within && all_hold(plan.apply_children(&mut below)) && all_hold(plan.apply_subqueries(&mut below))
    }
    if visit(plan, 0, &mut { MAX_PLAN_NODES }) { Ok(()) } else { Err(too_deep()) }
}

/// Continues a tree walk if `holds`, and stops it otherwise.
fn proceed_if(holds: bool) -> TreeNodeRecursion {
    if holds { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop }
}

/// Whether a tree walk ran to its end.
fn all_hold(visit: datafusion::error::Result<TreeNodeRecursion>) -> bool {
    matches!(visit, Ok(TreeNodeRecursion::Continue))
}
