//! What a user can say about a file when detection is not enough.

use std::str::FromStr;

use arrow::datatypes::DataType;
use encoding_rs::Encoding;
use ripple_engine::internal::duckdb_type_name;
use serde::{Deserialize, Serialize, Serializer};

use super::types::parse_type;
use crate::choice::Choice;

/// Overrides for what is detected in input files. `pond.toml` takes the same names, with `_` for `-`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct ReadOptions {
    /// The files' format. Default: from their contents and names.
    pub format: Option<InputFormat>,
    /// The sheet of a workbook, by name or by number from 1.
    pub sheet: Option<String>,
    /// Where the rows are inside a JSON object, such as data.items.
    pub json_path: Option<JsonPath>,
    /// The text encoding, such as utf-8, windows-1251 or shift_jis.
    pub encoding: Option<TextEncoding>,
    /// The character between fields, or `tab`.
    pub delimiter: Option<Symbol>,
    /// The character around fields, or `none`.
    pub quote: Option<Symbol>,
    /// The character before a quote inside a quoted field, or `none` where quotes are doubled.
    pub escape: Option<Symbol>,
    /// The number of lines above the header.
    pub skip: Option<u32>,
    /// The number of rows between the header and the data, such as units.
    pub skip_after_header: Option<u64>,
    /// The number of rows below the data, such as totals.
    pub skip_footer: Option<u64>,
    /// What to do with rows that have no values.
    pub empty_rows: Option<EmptyRows>,
    /// The column names of a file that has no header.
    pub columns: Vec<String>,
    /// The decimal mark.
    pub decimal: Option<DecimalMark>,
    /// The order of day, month and year in dates such as 01/02/2024.
    pub date_order: Option<DateOrder>,
    /// The earliest year that a two-digit year may mean, such as 1930.
    pub century_start: Option<u16>,
    /// A value that means NULL in every column.
    pub null: Vec<String>,
    /// Column types, such as zip=VARCHAR,price=DECIMAL(10,2).
    pub types: Vec<ColumnTypes>,
    /// Remove the spaces around text values.
    pub trim: bool,
    /// The columns whose numbers have a currency sign or a unit that is to be removed.
    pub strip_units: Vec<String>,
}

impl ReadOptions {
    /// Each column that `--types` names, with its type.
    pub fn declared_types(&self) -> impl Iterator<Item = &(String, DataType)> {
        self.types.iter().flat_map(|types| &types.0)
    }
}

/// The format of an input file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum InputFormat {
    Csv,
    Tsv,
    Json,
    Parquet,
    Arrow,
    Xlsx,
}

impl Choice for InputFormat {
    const NAMES: &[(Self, &[&str])] = &[
        (Self::Csv, &["csv"]),
        (Self::Tsv, &["tsv"]),
        (Self::Json, &["json", "jsonl", "ndjson"]),
        (Self::Parquet, &["parquet"]),
        (Self::Arrow, &["arrow", "ipc", "feather"]),
        (Self::Xlsx, &["xlsx", "excel", "xls", "ods"]),
    ];
}

/// What to do with a line that has only separators, such as `,,,`, or with a blank line in a file of one column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EmptyRows {
    /// It is a row of NULLs.
    Keep,
    /// It is left out.
    Skip,
}

impl Choice for EmptyRows {
    const NAMES: &[(Self, &[&str])] = &[(Self::Keep, &["keep"]), (Self::Skip, &["skip"])];
}

/// What stands between a number's whole part and its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMark {
    Point,
    Comma,
}

impl Choice for DecimalMark {
    const NAMES: &[(Self, &[&str])] = &[(Self::Point, &["point", "."]), (Self::Comma, &["comma", ","])];
}

/// The order of the parts of an all-number date.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl Choice for DateOrder {
    const NAMES: &[(Self, &[&str])] = &[(Self::Dmy, &["dmy"]), (Self::Mdy, &["mdy"]), (Self::Ymd, &["ymd"])];
}

/// One ASCII character of a CSV dialect, or none.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Symbol(pub Option<u8>);

impl FromStr for Symbol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"none" | b"" => Ok(Self(None)),
            b"tab" | br"\t" => Ok(Self(Some(b'\t'))),
            &[byte] if byte != b'\n' && byte != b'\r' => Ok(Self(Some(byte))),
            _ => Err("expected one ASCII character, `tab` or `none`".into()),
        }
    }
}

/// An encoding, by any of its WHATWG labels.
#[derive(Debug, Clone, Copy)]
pub struct TextEncoding(pub &'static Encoding);

impl Serialize for TextEncoding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.name())
    }
}

impl FromStr for TextEncoding {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        Encoding::for_label_no_replacement(label.as_bytes())
            .map(Self)
            .ok_or_else(|| "expected an encoding such as utf-8, utf-16le, windows-1252 or shift_jis".into())
    }
}

/// The keys that lead to the rows. It is written as `data.items`, `$.data.items[*]` or `/data/items`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct JsonPath(pub Vec<String>);

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        // A JSON Pointer can name a key that has a dot in it.
        if let Some(pointer) = path.strip_prefix('/') {
            return Ok(Self(pointer.split('/').map(|key| key.replace("~1", "/").replace("~0", "~")).collect()));
        }
        let path = path.trim_end_matches("[*]").trim_end_matches("[]");
        let keys = path.split('.').enumerate().filter(|&(index, key)| !key.is_empty() && (index, key) != (0, "$"));
        Ok(Self(keys.map(|(_, key)| key.to_owned()).collect()))
    }
}

/// The value of one `--types`.
#[derive(Debug, Clone)]
pub struct ColumnTypes(pub Vec<(String, DataType)>);

impl Serialize for ColumnTypes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|(column, data_type)| (column, duckdb_type_name(data_type))))
    }
}

impl FromStr for ColumnTypes {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut types = Vec::new();
        let mut rest = list;
        while !rest.trim().is_empty() {
            let (column, after) = rest.split_once('=').ok_or("expected COLUMN=TYPE")?;
            // The comma in DECIMAL(10,2) does not end the entry.
            let mut in_brackets = false;
            let ends_entry = |c: char| {
                in_brackets = c == '(' || (in_brackets && c != ')');
                c == ',' && !in_brackets
            };
            let end = after.find(ends_entry).unwrap_or(after.len());
            types.push((column.trim().to_owned(), parse_type(&after[..end])?));
            rest = after.get(end + 1..).unwrap_or_default();
        }
        Ok(Self(types))
    }
}
