//! Tokens grouped by their brackets, for the rewrites that need to see a whole clause.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::respell::is_word;

/// One token, or a pair of brackets with all that is between them.
#[derive(Clone)]
pub(super) struct Tree {
    /// The token, or the opening bracket.
    pub first: TokenWithSpan,
    pub inner: Vec<Tree>,
    close: Option<TokenWithSpan>,
}

impl From<Token> for Tree {
    fn from(token: Token) -> Self {
        Self { first: TokenWithSpan::wrap(token), inner: Vec::new(), close: None }
    }
}

impl Tree {
    /// Groups `tokens`. Brackets that do not pair up are kept as they are, for the parser to report.
    pub fn of(tokens: Vec<TokenWithSpan>) -> Vec<Self> {
        let mut top = Vec::new();
        let mut open: Vec<Self> = Vec::new();
        for first in tokens {
            let finished = match first.token {
                Token::LParen | Token::LBracket | Token::LBrace => {
                    open.push(Self { first, inner: Vec::new(), close: None });
                    continue;
                }
                Token::RParen | Token::RBracket | Token::RBrace if let Some(group) = open.pop() => {
                    Self { close: Some(first), ..group }
                }
                _ => Self { first, inner: Vec::new(), close: None },
            };
            open.last_mut().map_or(&mut top, |group| &mut group.inner).push(finished);
        }
        while let Some(unclosed) = open.pop() {
            open.last_mut().map_or(&mut top, |group| &mut group.inner).push(unclosed);
        }
        top
    }

    /// Appends the tokens of `trees` to `tokens`.
    pub fn flatten(trees: Vec<Self>, tokens: &mut Vec<TokenWithSpan>) {
        for Self { first, inner, close } in trees {
            tokens.push(first);
            Self::flatten(inner, tokens);
            tokens.extend(close);
        }
    }

    /// `inner` in round brackets.
    pub fn bracketed(inner: Vec<Self>) -> Self {
        Self { inner, close: Some(TokenWithSpan::wrap(Token::RParen)), ..Token::LParen.into() }
    }

    pub fn word(word: &str) -> Self {
        Token::make_keyword(word).into()
    }

    /// A name in double quotes.
    pub fn name(name: &str) -> Self {
        Token::make_word(name, Some('"')).into()
    }

    /// A [marker](super::respell::mark_of).
    pub fn mark(mark: &str) -> Self {
        Token::Placeholder(mark.to_owned()).into()
    }

    pub fn token(&self) -> &Token {
        &self.first.token
    }

    /// Whether it is one of `words`, unquoted and in any letter case.
    pub fn is(&self, words: &[&str]) -> bool {
        is_word(self.token(), words)
    }

    /// Whether it is a closed pair of round brackets.
    pub fn is_bracketed(&self) -> bool {
        *self.token() == Token::LParen && self.close.as_ref().is_some_and(|close| close.token == Token::RParen)
    }
}

/// The entries of a list that commas separate. A comma may also end it.
pub(super) fn entries(trees: &[Tree]) -> impl Iterator<Item = &[Tree]> {
    let list = trees.split_last().filter(|(last, _)| *last.token() == Token::Comma).map_or(trees, |(_, list)| list);
    list.split(|tree| *tree.token() == Token::Comma).filter(move |_| !list.is_empty())
}
