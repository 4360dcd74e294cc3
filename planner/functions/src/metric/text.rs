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
type Form<T> = (&'static str, &'static [&'static str], fn(&Arguments) -> Option<T>);

/// The metrics of `aggregate`.
const AGG_FORMS: &[Form<Agg>] = &[
    ("count", &[], |_| Some(agg::count())),
    ("sum", &["x"], |a| Some(agg::sum(a.text(0)?))),
    ("mean", &["x"], |a| Some(agg::mean(a.text(0)?))),
    ("product", &["x"], |a| Some(agg::product(a.text(0)?))),
    ("min", &["x"], |a| Some(agg::min(a.text(0)?))),
    ("max", &["x"], |a| Some(agg::max(a.text(0)?))),
    ("argmin", &["arg", "by"], |a| Some(agg::argmin(a.text(0)?, a.text(1)?))),
    ("argmax", &["arg", "by"], |a| Some(agg::argmax(a.text(0)?, a.text(1)?))),
    ("var", &["x", "how"], |a| Some(agg::var(a.text(0)?, a.how(1)?))),
    ("stddev", &["x", "how"], |a| Some(agg::stddev(a.text(0)?, a.how(1)?))),
    ("covariance", &["x", "y", "how"], |a| Some(agg::covariance(a.text(0)?, a.text(1)?, a.how(2)?))),
    ("pearson_correlation", &["x", "y"], |a| Some(agg::pearson_correlation(a.text(0)?, a.text(1)?))),
    ("ols_slope", &["x", "y"], |a| Some(agg::ols_slope(a.text(0)?, a.text(1)?))),
    ("ols_intercept", &["x", "y"], |a| Some(agg::ols_intercept(a.text(0)?, a.text(1)?))),
    ("weight_total", &["w"], |a| Some(agg::weight_total(a.text(0)?))),
    ("weighted_sum", &["x", "w"], |a| Some(agg::weighted_sum(a.text(0)?, a.text(1)?))),
    ("weighted_average", &["x", "w"], |a| Some(agg::weighted_average(a.text(0)?, a.text(1)?))),
    ("bool_and", &["x"], |a| Some(agg::bool_and(a.text(0)?))),
    ("bool_or", &["x"], |a| Some(agg::bool_or(a.text(0)?))),
    ("bit_and", &["x"], |a| Some(agg::bit_and(a.text(0)?))),
    ("bit_or", &["x"], |a| Some(agg::bit_or(a.text(0)?))),
];

/// The metrics of `accumulate`.
const ACC_FORMS: &[Form<Acc>] = &[
    ("count", &[], |_| Some(acc::count())),
    ("sum", &["x"], |a| Some(acc::sum(a.text(0)?))),
    ("min", &["x"], |a| Some(acc::min(a.text(0)?))),
    ("max", &["x"], |a| Some(acc::max(a.text(0)?))),
    ("first", &["x"], |a| Some(acc::first(a.text(0)?))),
    ("product", &["x"], |a| Some(acc::product(a.text(0)?))),
    ("ema", &["x", "alpha"], |a| Some(acc::ema(a.text(0)?, a.number(1)?))),
    ("tema", &["x", "lam"], |a| Some(acc::tema(a.text(0)?, a.number(1)?))),
    ("prev", &["x"], |a| Some(acc::prev(a.text(0)?))),
    ("lag", &["x", "n"], |a| Some(acc::lag(a.text(0)?, a.number(1)?))),
    ("convolution", &["x", "kernel"], |a| Some(acc::convolution(a.text(0)?, a.list(1)?))),
];

impl FromStr for Agg {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (call, version) = split_version(text);
        parse(call, "aggregate", AGG_FORMS).map(|metric| metric.version(version)).map_err(ParseError)
    }
}

impl FromStr for Acc {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (call, version) = split_version(text);
        parse(call, "accumulate", ACC_FORMS).map(|metric| metric.version(version)).map_err(ParseError)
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
fn parse<T>(text: &str, step: &str, forms: &[Form<T>]) -> Result<T, String> {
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
        "; a fold is a Rust function, so write this Ripple in Rust".to_owned()
    } else if AGG_FORMS.iter().any(|form| form.0 == name) {
        "; use it in `aggregate`".to_owned()
    } else if ACC_FORMS.iter().any(|form| form.0 == name) {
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
        fn check<T: FromStr<Err = ParseError> + fmt::Display>(forms: &[Form<T>]) {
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
        check(AGG_FORMS);
        check(ACC_FORMS);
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
