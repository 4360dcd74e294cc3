//! Parses and writes metrics as text, such as `stddev(revenue, 'pop')` and `ema(price, alpha = 0.2)`.

use std::{fmt, iter::Peekable, str::FromStr};

use sqlparser::{
    dialect::DuckDbDialect,
    tokenizer::{Token, Tokenizer},
};

use super::{
    Acc, Agg, acc,
    agg::{self, Of},
};
use crate::error::{ParseError, did_you_mean};

/// How a metric is written: its name, the names of its parameters, and the function that makes it from its arguments.
type Syntax<T> = (&'static str, &'static [&'static str], fn(&Arguments) -> Option<T>);

/// The metrics of `aggregate`.
const AGG_SYNTAX: &[Syntax<Agg>] = &[
    ("count", &[], |_| Some(agg::count())),
    ("sum", &["x"], |args| Some(agg::sum(args.text(0)?))),
    ("mean", &["x"], |args| Some(agg::mean(args.text(0)?))),
    ("product", &["x"], |args| Some(agg::product(args.text(0)?))),
    ("min", &["x"], |args| Some(agg::min(args.text(0)?))),
    ("max", &["x"], |args| Some(agg::max(args.text(0)?))),
    ("argmin", &["arg", "by"], |args| Some(agg::argmin(args.text(0)?, args.text(1)?))),
    ("argmax", &["arg", "by"], |args| Some(agg::argmax(args.text(0)?, args.text(1)?))),
    ("var", &["x", "how"], |args| Some(agg::var(args.text(0)?, args.how(1)?))),
    ("stddev", &["x", "how"], |args| Some(agg::stddev(args.text(0)?, args.how(1)?))),
    ("covariance", &["x", "y", "how"], |args| Some(agg::covariance(args.text(0)?, args.text(1)?, args.how(2)?))),
    ("pearson_correlation", &["x", "y"], |args| Some(agg::pearson_correlation(args.text(0)?, args.text(1)?))),
    ("ols_slope", &["x", "y"], |args| Some(agg::ols_slope(args.text(0)?, args.text(1)?))),
    ("ols_intercept", &["x", "y"], |args| Some(agg::ols_intercept(args.text(0)?, args.text(1)?))),
    ("weight_total", &["w"], |args| Some(agg::weight_total(args.text(0)?))),
    ("weighted_sum", &["x", "w"], |args| Some(agg::weighted_sum(args.text(0)?, args.text(1)?))),
    ("weighted_average", &["x", "w"], |args| Some(agg::weighted_average(args.text(0)?, args.text(1)?))),
    ("bool_and", &["x"], |args| Some(agg::bool_and(args.text(0)?))),
    ("bool_or", &["x"], |args| Some(agg::bool_or(args.text(0)?))),
    ("bit_and", &["x"], |args| Some(agg::bit_and(args.text(0)?))),
    ("bit_or", &["x"], |args| Some(agg::bit_or(args.text(0)?))),
];

/// The metrics of `accumulate`.
const ACC_SYNTAX: &[Syntax<Acc>] = &[
    ("count", &[], |_| Some(acc::count())),
    ("sum", &["x"], |args| Some(acc::sum(args.text(0)?))),
    ("min", &["x"], |args| Some(acc::min(args.text(0)?))),
    ("max", &["x"], |args| Some(acc::max(args.text(0)?))),
    ("first", &["x"], |args| Some(acc::first(args.text(0)?))),
    ("product", &["x"], |args| Some(acc::product(args.text(0)?))),
    ("ema", &["x", "alpha"], |args| Some(acc::ema(args.text(0)?, args.number(1)?))),
    ("tema", &["x", "lam"], |args| Some(acc::tema(args.text(0)?, args.number(1)?))),
    ("prev", &["x"], |args| Some(acc::prev(args.text(0)?))),
    ("lag", &["x", "n"], |args| Some(acc::lag(args.text(0)?, args.number(1)?))),
    ("convolution", &["x", "kernel"], |args| Some(acc::convolution(args.text(0)?, args.list(1)?))),
];

impl FromStr for Agg {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (call, version) = split_version(text);
        parse(call, "aggregate", AGG_SYNTAX).map(|metric| metric.version(version)).map_err(ParseError)
    }
}

impl FromStr for Acc {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (call, version) = split_version(text);
        parse(call, "accumulate", ACC_SYNTAX).map(|metric| metric.version(version)).map_err(ParseError)
    }
}

/// Writes a metric's call, with its columns in quotes and then its `last` argument, if it has one.
pub(super) fn write_call(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    columns: &[String],
    last: Option<&str>,
) -> fmt::Result {
    let columns = columns.iter().map(|column| format!("\"{}\"", column.replace('"', "\"\"")));
    write!(f, "{name}({})", columns.chain(last.map(str::to_owned)).collect::<Vec<_>>().join(", "))
}

/// Writes a metric's version after its call, unless the version is 0.
pub(super) fn write_version(f: &mut fmt::Formatter<'_>, version: u32) -> fmt::Result {
    if version == 0 { Ok(()) } else { write!(f, " version {version}") }
}

/// Splits a metric's text into its call and its version.
fn split_version(text: &str) -> (&str, u32) {
    text.rsplit_once(" version ").and_then(|(call, version)| Some((call, version.parse().ok()?))).unwrap_or((text, 0))
}

/// Parses the call of one of `forms`. `step` is the builder method that error messages name.
fn parse<T>(text: &str, step: &str, forms: &[Syntax<T>]) -> Result<T, String> {
    let tokens = Tokenizer::new(&DuckDbDialect, text).tokenize().unwrap_or_default();
    let mut tokens = tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))).peekable();
    let (Some(Token::Word(name)), Some(Token::LParen)) = (tokens.next(), tokens.next()) else {
        return Err(format!("`{text}` is not a metric; write a call such as `sum(quantity)`"));
    };
    let name = name.value.to_lowercase();
    let Some((_, parameters, make)) = forms.iter().find(|form| form.0 == name) else {
        let names: Vec<_> = forms.iter().map(|form| form.0).collect();
        return Err(format!("`{name}` is not a metric of `{step}`{}", advice(&name, &names)));
    };
    Arguments::parse(&mut tokens, parameters).as_ref().and_then(make).ok_or_else(|| {
        let notes: String = parameters.iter().map(|parameter| note(parameter)).collect();
        let usage = format!("{name}({})", parameters.join(", "));
        format!("cannot read the metric `{text}`; write `{usage}`{notes}")
    })
}

/// The end of the message for a metric `name` that is not among the `known` ones of its step.
fn advice(name: &str, known: &[&str]) -> String {
    if matches!(name, "reduce" | "scan") {
        "; a fold is a function, so write this Ripple in Rust or Python".to_owned()
    } else if AGG_SYNTAX.iter().any(|form| form.0 == name) {
        "; use it in `aggregate`".to_owned()
    } else if ACC_SYNTAX.iter().any(|form| form.0 == name) {
        "; use it in `accumulate`".to_owned()
    } else {
        format!(" (they are {}){}", known.join(", "), did_you_mean(name, known.iter().copied()))
    }
}

/// The part of an error message that says what a parameter takes.
fn note(parameter: &str) -> String {
    let meaning = match parameter {
        "how" => "'sample' (the default) or 'pop'",
        "alpha" | "lam" => "a number",
        "n" => "a whole number from 1",
        "kernel" => "a list of numbers such as [0.5, 0.5]",
        _ => "a column's name",
    };
    format!("; {parameter} is {meaning}")
}

/// One argument of a metric, as it is written.
#[derive(Clone)]
enum Argument {
    /// A name or a string.
    Text(String),
    /// A number's digits. The metric decides whether they are an integer or a float.
    Number(String),
    List(Vec<f64>),
}

/// A call's arguments, with one slot for each parameter. The methods that read a slot give `None` if it is empty or
/// holds another kind of argument.
struct Arguments(Vec<Option<Argument>>);

impl Arguments {
    /// Reads from after the opening parenthesis to the end of the text.
    fn parse(tokens: &mut Peekable<impl Iterator<Item = Token>>, parameters: &[&str]) -> Option<Self> {
        let mut slots = vec![None; parameters.len()];
        if parameters.is_empty() {
            tokens.next_if_eq(&Token::Mul);
        }
        let mut position = 0;
        while tokens.next_if_eq(&Token::RParen).is_none() {
            if position > 0 {
                tokens.next_if_eq(&Token::Comma)?;
            }
            let mut slot = position;
            let mut value = argument(tokens)?;
            if tokens.next_if(|token| matches!(token, Token::Eq | Token::RArrow | Token::Assignment)).is_some() {
                let Argument::Text(name) = value else { return None };
                slot = parameters.iter().position(|parameter| parameter.eq_ignore_ascii_case(&name))?;
                value = argument(tokens)?;
            }
            if slots.get_mut(slot)?.replace(value).is_some() {
                return None;
            }
            position += 1;
        }
        tokens.next().is_none().then_some(Self(slots))
    }

    fn text(&self, slot: usize) -> Option<&str> {
        if let Some(Argument::Text(text)) = &self.0[slot] { Some(text) } else { None }
    }

    fn number<T: FromStr>(&self, slot: usize) -> Option<T> {
        if let Some(Argument::Number(digits)) = &self.0[slot] { digits.parse().ok() } else { None }
    }

    fn list(&self, slot: usize) -> Option<Vec<f64>> {
        if let Some(Argument::List(numbers)) = &self.0[slot] { Some(numbers.clone()) } else { None }
    }

    /// Reads `'sample'` or `'pop'`, which may be left out.
    fn how(&self, slot: usize) -> Option<Of> {
        if self.0[slot].is_none() {
            return Some(Of::default());
        }
        match self.text(slot)?.to_lowercase().as_str() {
            "sample" => Some(Of::Sample),
            "pop" => Some(Of::Population),
            _ => None,
        }
    }
}

/// Reads one argument: a string, a column's name with an optional alias, a list of numbers, or a number.
fn argument(tokens: &mut Peekable<impl Iterator<Item = Token>>) -> Option<Argument> {
    match tokens.next_if(|token| matches!(token, Token::Word(_) | Token::SingleQuotedString(_) | Token::LBracket)) {
        Some(Token::SingleQuotedString(text)) => Some(Argument::Text(text)),
        Some(Token::Word(word)) => {
            let mut name = word.value;
            if tokens.next_if_eq(&Token::Period).is_some() {
                let Token::Word(column) = tokens.next()? else { return None };
                name = format!("{name}.{}", column.value);
            }
            Some(Argument::Text(name))
        }
        Some(_) => {
            let mut numbers = Vec::new();
            while tokens.next_if_eq(&Token::RBracket).is_none() {
                if !numbers.is_empty() {
                    tokens.next_if_eq(&Token::Comma)?;
                }
                numbers.push(number(tokens)?.parse().ok()?);
            }
            Some(Argument::List(numbers))
        }
        None => number(tokens).map(Argument::Number),
    }
}

/// Reads a finite number with an optional sign.
fn number(tokens: &mut Peekable<impl Iterator<Item = Token>>) -> Option<String> {
    let sign = tokens.next_if(|token| matches!(token, Token::Minus | Token::Plus));
    let Token::Number(digits, _) = tokens.next()? else { return None };
    let number = if sign == Some(Token::Minus) { format!("-{digits}") } else { digits };
    number.parse().is_ok_and(f64::is_finite).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_metric_have_one_text() {
        for text in ["stddev(o.x, 'pop')", " STDDEV ( \"o\".x,pop ) ", "stddev(how = 'POP', x => 'o.x')"] {
            assert_eq!(text.parse::<Agg>().unwrap().to_string(), "stddev(\"o.x\", 'pop')");
        }
        assert_eq!("var(order)".parse::<Agg>().unwrap().to_string(), "var(\"order\", 'sample')");
        assert_eq!("count(*)".parse::<Agg>().unwrap().to_string(), "count()");
        assert_eq!("ema(x, alpha=2e-1)".parse::<Acc>().unwrap().to_string(), "ema(\"x\", 0.2)");
        assert_eq!(acc::prev("a\"b").version(2).to_string(), "lag(\"a\"\"b\", 1) version 2");
    }

    #[test]
    fn every_metric_reads_back_from_its_text() {
        fn check<T: FromStr<Err = ParseError> + fmt::Display>(forms: &[Syntax<T>]) {
            for (name, parameters, _) in forms {
                let arguments = parameters.iter().map(|parameter| match *parameter {
                    "how" => "'pop'",
                    "alpha" | "lam" | "n" => "1",
                    "kernel" => "[-0.5, 2]",
                    column => column,
                });
                let call = format!("{name}({})", arguments.collect::<Vec<_>>().join(", "));
                let text = call.parse::<T>().unwrap().to_string();
                assert_eq!(text.parse::<T>().unwrap().to_string(), text);
            }
        }
        check(AGG_SYNTAX);
        check(ACC_SYNTAX);
    }

    #[test]
    fn mistakes_say_what_to_write() {
        for (text, wanted) in [
            ("revenue", "write a call such as"),
            ("sum('x", "write a call such as"),
            ("ema(v, 0.5)", "use it in `accumulate`"),
            ("stdev(x)", "did you mean `stddev`?"),
            ("reduce(0, f)", "in Rust"),
            ("sum(a * b)", "write `sum(x)`; x is a column's name"),
            ("sum()", "write `sum(x)`"),
            ("sum(a, b)", "write `sum(x)`"),
            ("sum(a) + 1", "write `sum(x)`"),
            ("sum(a", "write `sum(x)`"),
            ("var(a, x = b)", "write `var(x, how)`"),
            ("var(x, 'all')", "'sample' (the default) or 'pop'"),
        ] {
            let message = text.parse::<Agg>().unwrap_err().to_string();
            assert!(message.contains(wanted), "{text}: {message}");
        }
        assert!("convolution(x, [1e999])".parse::<Acc>().unwrap_err().to_string().contains("a list of numbers"));
        assert!("lag(x, 1.5)".parse::<Acc>().unwrap_err().to_string().contains("a whole number"));
        assert!("mean(x)".parse::<Acc>().unwrap_err().to_string().contains("use it in `aggregate`"));
    }
}
