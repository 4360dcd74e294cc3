//! Rewrites DuckDB's shorthands that sqlparser cannot parse into forms that it can.

use sqlparser::tokenizer::Token;

use super::{
    lambda,
    token_tree::{Tree, entries},
};
use crate::dialect::types::MAP_FIELDS;

/// The marker for the end that a slice leaves out, as in `list[2::2]`.
pub(super) const OPEN_END: &str = "OPEN END";

/// What a pair of brackets holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holds {
    /// The value and the type of a `CAST`.
    Cast,
    /// The parts of a type.
    Type,
    /// The arguments of a function that takes a lambda.
    LambdaCall,
    /// A list, an index or a slice.
    Subscript,
    Other,
}

/// Rewrites `trees`, which are all that is between a pair of brackets.
pub(super) fn expand(trees: Vec<Tree>, holds: Holds) -> Vec<Tree> {
    let mut done: Vec<Tree> = Vec::with_capacity(trees.len());
    for mut tree in trees {
        if !tree.inner.is_empty() {
            let holds = kind_of(&tree, &done, holds);
            tree.inner = expand(tree.inner, holds);
            if holds == Holds::Type {
                map_as_struct(&mut done, &mut tree);
            }
        }
        done.push(tree);
        rewrite_end(&mut done, holds);
    }
    done
}

/// What `group` holds, judging by the trees `before` it and by what the brackets `around` it hold.
fn kind_of(group: &Tree, before: &[Tree], around: Holds) -> Holds {
    let starts_type = |earlier: &[Tree]| {
        around == Holds::Type
            || earlier
                .last()
                .is_some_and(|last| *last.token() == Token::DoubleColon || around == Holds::Cast && last.is(&["as"]))
    };
    match before.split_last() {
        _ if *group.token() == Token::LBracket => Holds::Subscript,
        Some((name, earlier)) if name.is(&["map", "struct"]) && starts_type(earlier) => Holds::Type,
        Some((name, _)) if name.is(&["cast", "try_cast"]) => Holds::Cast,
        Some((name, _)) if name.is(lambda::NAMES) && !name.is(&["try"]) || name.is(&["columns"]) => Holds::LambdaCall,
        _ => Holds::Other,
    }
}

/// Rewrites the type `MAP(K, V)` as a struct with the [`MAP_FIELDS`].
fn map_as_struct(before: &mut [Tree], parts: &mut Tree) {
    let Some(name) = before.last_mut().filter(|name| name.is(&["map"])) else { return };
    let [key, value] = entries(&parts.inner).collect::<Vec<_>>()[..] else { return };
    *name = Tree::word("STRUCT");
    parts.inner =
        [&[Tree::name(MAP_FIELDS[0])], key, &[Token::Comma.into(), Tree::name(MAP_FIELDS[1])], value].concat();
}

/// If `trees` now end in a shorthand, replaces it.
fn rewrite_end(trees: &mut Vec<Tree>, holds: Holds) {
    let is = |tree: &Tree, token: Token| *tree.token() == token;
    let starts_entry =
        |before: &[Tree]| before.last().is_none_or(|last| is(last, Token::Comma) || last.is(&["select", "distinct"]));
    let colon = || Tree::from(Token::Colon);
    let (kept, spelling) = match &trees[..] {
        // `*COLUMNS(…)`
        [before @ .., star, name, choice]
            if is(star, Token::Mul) && name.is(&["columns"]) && choice.is_bracketed() && starts_entry(before) =>
        {
            (before.len(), vec![Tree::word("unpack"), Tree::bracketed(vec![name.clone(), choice.clone()])])
        }
        // `* LIKE 'a%'`
        [.., pattern]
            if matches!(pattern.token(), Token::SingleQuotedString(_))
                && let Some(star) = star_before_pattern(trees)
                && starts_entry(&trees[..star]) =>
        {
            let test =
                [&[Tree::word("lambda"), Tree::name("c"), colon(), Tree::name("c")], &trees[star + 1..]].concat();
            (star, vec![Tree::word("columns"), Tree::bracketed(test)])
        }
        // `x -> x + 1`. The list comes first, and may be `document -> 'key'`, so the arrow is judged by what follows it.
        [before @ .., names, arrow, body]
            if holds == Holds::LambdaCall
                && is(arrow, Token::Arrow)
                && (matches!(names.token(), Token::Word(_)) || names.is_bracketed())
                && match before.last() {
                    Some(last) => is(last, Token::Comma) && !before.iter().any(|tree| tree.is(&["lambda"])),
                    None => !matches!(body.token(), Token::SingleQuotedString(_) | Token::Number(..)),
                } =>
        {
            let names = if names.is_bracketed() { &names.inner[..] } else { std::slice::from_ref(names) };
            (before.len(), [&[Tree::word("lambda")], names, &[colon(), body.clone()]].concat())
        }
        // `list[2::2]` and `list[2:-:2]`
        [before @ .., colons, step]
            if holds == Holds::Subscript
                && is(colons, Token::DoubleColon)
                && matches!(step.token(), Token::Number(..) | Token::Minus) =>
        {
            (before.len(), vec![colon(), Tree::mark(OPEN_END), colon(), step.clone()])
        }
        [before @ .., first, dash, second]
            if holds == Holds::Subscript
                && is(first, Token::Colon)
                && is(dash, Token::Minus)
                && is(second, Token::Colon) =>
        {
            (before.len(), vec![colon(), Tree::mark(OPEN_END), colon()])
        }
        _ => return,
    };
    trees.truncate(kept);
    trees.extend(spelling);
}

/// The position of the `*`, if `trees` end in one, an operator such as `NOT LIKE`, and a pattern.
fn star_before_pattern(trees: &[Tree]) -> Option<usize> {
    let before = &trees[..trees.len() - 1];
    let operator = before
        .iter()
        .rev()
        .take(3)
        .take_while(|word| word.is(&["not", "like", "ilike", "glob", "similar", "to"]))
        .count();
    before.len().checked_sub(operator + 1).filter(|star| operator > 0 && *before[*star].token() == Token::Mul)
}
