//! CSV detection: the encoding, the dialect, the header, and each column's type and spelling.

use clap::Parser;
use rand::{Rng, seq::IndexedRandom};
use ripple_engine::ErrorKind;

use super::{
    Random, fuzz,
    mutate::{mutate, pick},
};
use crate::{
    cli::flags::ReadFlags,
    input::{Input, InputFile, SurveyDepth, TargetTable},
    observer::{SharedObserver, Traced},
};

/// Values that belong in one column.
const COLUMNS: &[&[&str]] = &[
    &["1", "-20", "300", "NA", ""],
    &["1.5", "(2.25)", "1e3", "1,234.5", "NaN", "0.1234567890123456789012"],
    &["1,5", "1.234,56", "12,50-", "1 000"],
    &["2024-01-31", "31 Jan 2024", "February 3rd, 2024"],
    &["31/01/2024", "1/2/24", "13.02.2024 10:00"],
    &["2024-01-31T10:00:00.123456789+02:00", "0001-01-01 00:00Z", "9999-12-31 11:59 PM"],
    &["9:05", "23:59:59.5", "1:00 pm"],
    &["true", "FALSE", "yes"],
    &["Zoë", "a \"b\" c", "two\nlines", " padded ", "it's", "007", "$5", "a;b|c\td", "[1, 2]"],
];
/// Lines that may stand above the header.
const PREAMBLES: &[&str] =
    &["", "", "", "Report\n\n", "# one\n# two\n", "sep=;\n", "\"sep=,\"\n", "From:,2024\n\n,Group,\n"];
/// Flags of `load`, many of which contradict the file.
const FLAGS: &[&str] = &[
    "--delimiter=;",
    "--delimiter= ",
    "--delimiter=\"",
    "--delimiter=none",
    "--quote=none",
    "--quote='",
    "--quote=,",
    "--quote= ",
    "--quote=a",
    "--escape=\\",
    "--escape=,",
    "--escape=\"",
    "--skip=1",
    "--skip=4294967295",
    "--skip-after-header=1",
    "--skip-footer=1",
    "--skip-footer=18446744073709551615",
    "--columns=a,b",
    "--columns=a,,",
    "--decimal=comma",
    "--date-order=mdy",
    "--null=1",
    "--trim",
    "--strip-units=a,b",
    "--empty-rows=keep",
    "--century-start=65535",
    "--json-path=a",
    "--types=a=UUID",
    "--types=b=TIMESTAMP_NS",
    "--format=tsv",
    "--format=json",
    "--encoding=utf-16be",
    "--encoding=shift_jis",
    "--encoding=iso-2022-jp",
    "--types=a=DECIMAL(38,38)",
    "--types=a=UBIGINT",
    "--types=a=FLOAT",
    "--types=b=DATE",
    "--types=b=TIME",
    "--types=b=TIMESTAMPTZ",
    "--types=a=BOOLEAN",
];
/// Tokens that an edit may insert.
const WORDS: &[&str] = &[
    ";", "|", "\"\"", "\\\"", "\n\n", "sep=", "Total", "a", "A", ":", "/", "T", "+", "e", "E9", "−", "’", "am", "Z",
    "00", "60", "0000", "Sept", "{\"a\":", "[{",
];

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: ReadFlags,
}

/// A file, and the flags to read it with.
#[derive(Clone)]
struct Case {
    flags: Vec<&'static str>,
    bytes: Vec<u8>,
}

impl std::fmt::Debug for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {}", self.flags, self.bytes.escape_ascii())
    }
}

/// Makes a small CSV file in a random dialect and encoding, and damages it.
fn case(random: &mut Random) -> Case {
    let columns: Vec<_> = (0..random.random_range(1..5)).map(|_| *COLUMNS.choose(random).unwrap()).collect();
    let delimiter = pick(random, &[",", ",", ";", "\t", "|", ", "]);
    let end = pick(random, &["\n", "\r\n", "\r"]);
    let quote = pick(random, &["\"", "\"", "'"]);
    let escape = random.random_ratio(1, 5);
    let always = random.random_ratio(1, 5);
    let field = |value: &str| match always || value.contains(delimiter) || value.contains(['"', '\n']) {
        true => [quote, &value.replace(quote, &[if escape { "\\" } else { quote }, quote].concat()), quote].concat(),
        false => value.to_owned(),
    };
    let line = |values: Vec<&str>| values.into_iter().map(field).collect::<Vec<_>>().join(delimiter) + end;
    let mut text = pick(random, PREAMBLES).to_owned() + &line(["a", "b", "due date", ""][..columns.len()].to_vec());
    for _ in 0..random.random_range(0..6) {
        text += &line(columns.iter().map(|values| pick(random, values)).collect());
    }
    let text = mutate(random, &text, WORDS, 4);
    let mut bytes = match random.random_range(0..10) {
        0 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        1 => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        2 => encoding_rs::WINDOWS_1252.encode(&text).0.into_owned(),
        _ => text.into_bytes(),
    };
    if !bytes.is_empty() && random.random_ratio(1, 10) {
        let at = random.random_range(0..bytes.len());
        bytes[at] = random.random();
    }
    let count = *[0, 0, 1, 2, 3].choose(random).unwrap();
    Case { flags: FLAGS.choose_multiple(random, count).copied().collect(), bytes }
}

/// The survey and the reading of a file must agree on its number of rows.
#[test]
fn detection() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let check = |case: &Case| {
        // Some flags cannot be given twice.
        let flags = Flags::try_parse_from(["load"].iter().chain(&case.flags));
        std::fs::write(&file, &case.bytes).unwrap();
        let options = flags.map(|flags| flags.options.into()).unwrap_or_default();
        let observer: SharedObserver = std::sync::Arc::new(Traced);
        let input = Input::open(
            vec![InputFile::new(file.path())?],
            &options,
            TargetTable::default(),
            &observer,
            SurveyDepth::Whole,
        )?;
        let rows = input.batches().map(|batch| Ok(batch?.num_rows() as u64)).sum::<ripple_engine::Result<u64>>()?;
        // The survey also counts empty rows at the end, which are rows only if every column is text.
        let surveyed = input.rows.unwrap();
        let is_all_text = input.schema.fields().iter().all(|field| field.data_type().is_string());
        assert!(rows == surveyed || (rows < surveyed && !is_all_text), "{rows} rows, but {surveyed} were surveyed");
        Ok(())
    };
    fuzz!(cases: 1000, allowed_errors: &[ErrorKind::Input, ErrorKind::Limit], make: case, check: check);
}
