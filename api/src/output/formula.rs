//! Text that a spreadsheet would run as a formula.

use std::sync::LazyLock;

use regex::Regex;

/// What to do with a cell of a CSV or TSV file that a spreadsheet would run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Formulas {
    /// Fail. Writing it may harm whoever opens the file, and escaping it changes the data, so the user has to choose.
    #[default]
    Refuse,
    /// Write it as it is.
    Verbatim,
    /// Put `'` before it.
    Escape,
}

/// The characters that start a formula. Some spreadsheets take the full-width forms too.
const STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Whether a spreadsheet might take `text` for anything but text. It accepts much more than [`is_formula`], because
/// escaping too much does no harm in a spreadsheet.
pub fn may_be_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r']) || trim_start(text).starts_with(STARTS)
}

/// Whether `text` is a real formula, and not a dash, a signed number, a phone number, a user's handle or a list item.
pub fn is_formula(text: &str) -> bool {
    static FORMULA: LazyLock<Regex> = LazyLock::new(|| Regex::new(&formula_pattern()).expect("the pattern is valid"));
    let text = trim_start(text);
    text.starts_with(STARTS) && FORMULA.is_match(text)
}

/// The regular expression for [`is_formula`].
fn formula_pattern() -> String {
    let cell = r"\$?[A-Za-z]{1,3}\$?[0-9]{1,7}";
    let number = r"[0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?";
    let operand = format!(r#"[ (+-]*(?:{cell}|{number}|"[^"]*")[ )%]*"#);
    let more_operands = format!("(?:[-+*/^&<>=:]+{operand})*");
    [
        // Anything after `=` that has a name, a number or a string in it.
        r#"^[=＝].*[\w"]"#.to_owned(),
        // A call of a function, as in `@SUM(A1)`.
        r"\p{L}[\w.]*\(".to_owned(),
        // A link to another sheet or program, as in `-cmd|'/C calc'!A0`.
        r"[\w'\]]![\w$']|\|.*!\s*[\w$']".to_owned(),
        // An expression that starts with a reference, as in `-A1`.
        format!(r"^[-+－＋][ (+-]*{cell}[ )%]*{more_operands}$"),
        // Arithmetic, as in `-2+3`. After a plus sign, `-` and `/` alone are what phone numbers are written with.
        format!("^[-－]{operand}[-+*/^&<>=]+{operand}{more_operands}$"),
        format!("^[+＋@＠]{operand}{more_operands}[+*^&<>=]+{operand}{more_operands}$"),
    ]
    .map(|pattern| format!("(?s:{pattern})"))
    .join("|")
}

/// Removes the leading characters that a spreadsheet ignores.
fn trim_start(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_formulas_count() {
        for text in [
            "=1+1",
            "=A1",
            " \t=total",
            "\r=\n1",
            "＝1+1",
            "=HYPERLINK(\"http://example.com\")",
            "+SUM(A1:A9)",
            "@SUM(1+1)",
            "-2+3+cmd|' /C calc'!A0",
            "+Sheet2!B3",
            "-A1",
            "+$B$2*3",
            "+1+1",
            "-2+3",
            "-(4*2)",
            "-5-3",
        ] {
            assert!(is_formula(text) && may_be_formula(text), "{text:?}");
        }
    }

    #[test]
    fn everyday_text_does_not() {
        for text in [
            "",
            "-",
            "--",
            "=",
            "===",
            "+",
            "-5",
            "-1.5e-7",
            "-1,234.50",
            "-20%",
            "+/-5",
            "+41 79 123",
            "+1 (555) 123-4567",
            "+1-555-123-4567",
            "+49 30/123456",
            "@name",
            "@ab12",
            "@bob thanks! (again)",
            "- buy milk",
            "-infinity",
            "a=SUM(1)",
        ] {
            assert!(!is_formula(text), "{text:?}");
        }
    }
}
