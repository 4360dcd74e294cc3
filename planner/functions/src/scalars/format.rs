//! `printf` and `format`. They support the common placeholders, and any other placeholder is an error.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{
    Result,
    cast::print,
    error::invalid,
    kernel::{Call, Value, rows::Row},
    types::{BIGINT, DOUBLE, TEXT, is_whole},
};

/// How a template writes its placeholders.
#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    /// `%5d`, as in `printf`.
    Printf,
    /// `{:5d}`, as in `format`.
    Braces,
}

/// One placeholder, with the text that comes before it.
struct Placeholder {
    /// The literal text between the previous placeholder and this one.
    before: String,
    /// The index of the call's argument that it shows.
    argument: usize,
    /// `<` for left, `>` for right or `^` for centre. By default numbers go right and text goes left.
    align: Option<char>,
    /// The character that pads the value to `width`.
    fill: char,
    /// Whether a number is padded with zeros after its sign.
    zeros: bool,
    /// Whether a positive number has a `+`.
    plus: bool,
    /// Whether commas separate the thousands.
    thousands: bool,
    /// The least number of characters.
    width: usize,
    /// The number of digits after the point, for a float.
    places: Option<usize>,
    /// Whether an integer is written in hexadecimal.
    hex: bool,
    /// Whether a negative number in hexadecimal has a sign, rather than its two's complement.
    signed_hex: bool,
}

/// Compiles a regular expression that is written in this file.
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}

/// Binds `printf`, whose placeholders look like `%05d`.
pub(super) fn printf(call: Call) -> Result<Value> {
    static SPECIFIER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?<escape>%%)|%(?<flags>[-+0,]*)(?<width>[0-9]{1,4})?(\.(?<places>[0-9]{1,2}))?(?<kind>[dixfs])|%")
    });
    bind(call, Syntax::Printf, &SPECIFIER)
}

/// Binds `format`, whose placeholders look like `{:05d}`.
pub(super) fn format(call: Call) -> Result<Value> {
    static SPECIFIER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?<escape>\{\{|\}\})|\{(?<index>[0-9]{1,3})?(:((?<fill>[^{}])?(?<align>[<>^]))?(?<flags>\+?0?)",
            r"(?<width>[0-9]{1,4})?(?<comma>,)?(\.(?<places>[0-9]{1,2}))?(?<kind>[dxfs])?)?\}|[{}]"
        ))
    });
    bind(call, Syntax::Braces, &SPECIFIER)
}

/// Splits the call's constant template into placeholders, which `specifier` finds, and binds the code that fills them.
fn bind(mut call: Call, syntax: Syntax, specifier: &Regex) -> Result<Value> {
    let template = call.constant_text(0, "format")?;
    for arg in &mut call.args {
        let ty = match &arg.ty {
            ty if is_whole(ty) => BIGINT,
            ty if ty.is_numeric() => DOUBLE,
            _ => TEXT,
        };
        *arg = arg.clone().cast(&ty)?;
    }
    let mut placeholders = Vec::new();
    let mut text = String::new();
    let mut end = 0;
    for found in specifier.captures_iter(&template) {
        let whole = found.get_match();
        text += &template[end..whole.start()];
        end = whole.end();
        if found.name("escape").is_some() {
            text += &whole.as_str()[1..];
            continue;
        }
        placeholders.push(Placeholder::new(&call, syntax, &found, placeholders.len(), std::mem::take(&mut text)).ok_or_else(|| {
            invalid!(
                "`{}` cannot apply `{}` in '{template}': it takes d or x for an integer, f for a float and s for text, \
                 each with an argument",
                call.name,
                whole.as_str()
            )
        })?);
    }
    text += &template[end..];
    call.map(TEXT, move |row| placeholders.iter().map(|placeholder| placeholder.write(row)).collect::<String>() + &text)
}

impl Placeholder {
    /// The placeholder that was `found` at `position` among the template's placeholders. `None` if it is not supported,
    /// has no argument, or does not suit its argument's type.
    fn new(call: &Call, syntax: Syntax, found: &Captures, position: usize, before: String) -> Option<Self> {
        let part = |name| found.name(name).map(|part| part.as_str());
        let number = |name| part(name).and_then(|digits| digits.parse::<usize>().ok());
        let argument = 1 + number("index").unwrap_or(position);
        let flags = part("flags").unwrap_or_default();
        let thousands = flags.contains(',') || part("comma").is_some();
        let places = match (&call.args.get(argument)?.ty, part("kind"), number("places")) {
            _ if found.get_match().len() == 1 => return None,
            (&DOUBLE, Some("f"), places) => places.or(Some(6)),
            (&BIGINT, None | Some("d" | "i" | "x"), None) => None,
            (&DOUBLE, None, None) | (&TEXT, None | Some("s"), None) if !thousands => None,
            _ => return None,
        };
        let printf_align = (syntax == Syntax::Printf).then_some(if flags.contains('-') { '<' } else { '>' });
        Some(Self {
            before,
            argument,
            align: part("align").and_then(|align| align.chars().next()).or(printf_align),
            fill: part("fill").and_then(|fill| fill.chars().next()).unwrap_or(' '),
            zeros: flags.contains('0') && !flags.contains('-'),
            plus: flags.contains('+'),
            thousands,
            width: number("width").unwrap_or(0),
            places,
            hex: part("kind") == Some("x"),
            signed_hex: syntax == Syntax::Braces,
        })
    }

    /// The text before the placeholder, followed by its value in `row`.
    fn write(&self, row: &Row) -> String {
        let (array, index) = row.cell(self.argument);
        let is_number = *array.data_type() != TEXT;
        let mut text = match self.places {
            Some(places) => format!("{:.places$}", row.float(self.argument)).to_lowercase(),
            None if self.hex && self.signed_hex && row.int(self.argument) < 0 => {
                format!("-{:x}", row.int(self.argument).unsigned_abs())
            }
            None if self.hex => format!("{:x}", row.int(self.argument)),
            None => print(array, index).unwrap_or_default(),
        };
        // DuckDB pads an infinity or a NaN as it does text, with zeros if those were asked for.
        let is_word = *array.data_type() == DOUBLE && !row.float(self.argument).is_finite();
        if is_number {
            if self.plus && !text.starts_with('-') {
                text.insert(0, '+');
            }
            let sign = usize::from(text.starts_with(['+', '-']));
            if self.thousands {
                let point = text.find('.').unwrap_or(text.len());
                (sign + 1..point).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
            }
            if self.zeros {
                text.insert_str(
                    if is_word { text.len() } else { sign },
                    &"0".repeat(self.width.saturating_sub(text.len())),
                );
            }
        }
        let spare = self.width.saturating_sub(text.chars().count());
        let left = match self.align.unwrap_or(if is_number && !is_word { '>' } else { '<' }) {
            '<' => 0,
            '^' => spare / 2,
            _ => spare,
        };
        let fill = |count| self.fill.to_string().repeat(count);
        format!("{}{}{text}{}", self.before, fill(left), fill(spare - left))
    }
}
