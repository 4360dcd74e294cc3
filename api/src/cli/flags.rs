//! The flags of `load` that describe files and tables. The layers below take them as plain options.

use clap::{
    Args,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use ripple_engine::AsOf;

use crate::{
    choice::Choice,
    input::options::{
        ColumnTypes, DateOrder, DecimalMark, EmptyRows, InputFormat, JsonPath, ReadOptions, Symbol, TextEncoding,
    },
    input::parse_instant,
    intake::ChangeOptions,
    write::{Mode, Retention, TableOptions},
};

/// Parses one of the names of `T`, and lists them in `--help`.
pub fn choices<T: Choice>() -> impl TypedValueParser<Value = T> {
    explained_choices(|_, value| Some(value))
}

/// Like [`choices`], but `explain` may add a line of help to each value, or leave the value out.
fn explained_choices<T: Choice>(
    explain: fn(T, PossibleValue) -> Option<PossibleValue>,
) -> impl TypedValueParser<Value = T> {
    let values =
        T::NAMES.iter().filter_map(|&(value, names)| explain(value, PossibleValue::new(names[0]).aliases(&names[1..])));
    PossibleValuesParser::new(values).try_map(|name| T::from_name(&name).ok_or("unknown value"))
}

/// Parses a version's number, or a time.
pub fn parse_as_of(text: &str) -> Result<AsOf, &'static str> {
    let expected =
        "expected a version such as 41, or a time such as '2026-03-01 12:30:00' or 2026-03-01T12:30:00+01:00";
    parse_instant(text).map(AsOf::Time).or_else(|_| text.trim().parse().map(AsOf::Version)).map_err(|_| expected)
}

/// Parses the value of `--mode`.
pub fn modes() -> impl TypedValueParser<Value = Mode> {
    explained_choices(|mode, value| {
        Some(value.help(match mode {
            Mode::Merge => "The rows are the whole new state, and their difference from the old is logged",
            Mode::Append => "The rows are added",
            Mode::Overwrite => "The rows replace a plain table, which has no change log",
            Mode::Upsert => {
                "The rows replace those with the same pk, or are added; of several with one pk, the last wins"
            }
            Mode::Delete => "The rows give the pks to remove",
            Mode::Zset => "The rows are changes, weighted by the column _duckstring_d",
            Mode::View => return None,
        }))
    })
}

/// The flags that fill [`TableOptions`].
#[derive(Clone, Args)]
#[command(next_help_heading = "The table")]
pub struct TableFlags {
    /// The primary key [default: the table's]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub pk: Vec<String>,
    /// Keep the changes of only the newest N runs; `all` removes the limit
    #[arg(long, value_name = "N")]
    retain_n: Option<Retention<u64>>,
    /// Keep the changes of only this long, such as 30d; `all` removes the limit
    #[arg(long, value_name = "DURATION")]
    retain_t: Option<Retention<humantime::Duration>>,
    /// Order the compacted table by these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    cluster_by: Vec<String>,
    /// With false, sort by the cluster columns in turn, not in Z-order
    #[arg(long, value_name = "BOOL", hide_possible_values = true)]
    interleave: Option<bool>,
    /// The bits of the Z-order key, over all cluster columns
    #[arg(long, value_name = "N")]
    cluster_bits: Option<u32>,
    /// Accept columns that are missing or have another type
    #[arg(long)]
    replace_schema: bool,
}

impl From<TableFlags> for TableOptions {
    fn from(flags: TableFlags) -> Self {
        Self {
            pk: flags.pk,
            retain_n: flags.retain_n,
            retain_t: flags.retain_t,
            cluster_by: flags.cluster_by,
            interleave: flags.interleave,
            cluster_bits: flags.cluster_bits,
            replace_schema: flags.replace_schema,
            replaces_clustering: false,
        }
    }
}

/// The flags that fill [`ChangeOptions`].
#[derive(Clone, Args)]
#[command(next_help_heading = "Changes, for --mode upsert")]
pub struct ChangeFlags {
    /// Of the rows of one pk, the one with the greatest value here wins [default: the last row]
    #[arg(long, value_name = "COLUMN")]
    order_by: Option<String>,
    /// A column that marks the rows whose pk is to be removed, with true, 1, D, delete or a time
    #[arg(long, value_name = "COLUMN")]
    delete_column: Option<String>,
    /// The value in that column that marks a delete; may be repeated
    #[arg(long, value_name = "TEXT", requires = "delete_column", allow_hyphen_values = true)]
    delete_value: Vec<String>,
}

impl From<ChangeFlags> for ChangeOptions {
    fn from(flags: ChangeFlags) -> Self {
        Self { order_by: flags.order_by, delete_column: flags.delete_column, delete_value: flags.delete_value }
    }
}

/// The flags that fill [`ReadOptions`].
#[derive(Clone, Args)]
#[command(next_help_heading = "Reading files")]
pub struct ReadFlags {
    /// The files' format [default: from their contents and names]
    #[arg(long, value_parser = choices::<InputFormat>(), ignore_case = true)]
    format: Option<InputFormat>,
    /// The sheet of a workbook, by name or by number from 1
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Where the rows are inside a JSON object, such as data.items
    #[arg(long, value_name = "PATH")]
    json_path: Option<JsonPath>,
    /// The text encoding, such as utf-8, windows-1251 or shift_jis
    #[arg(long, value_name = "NAME")]
    encoding: Option<TextEncoding>,
    /// The character between fields, or `tab`
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<Symbol>,
    /// The character around fields, or `none`
    #[arg(long, value_name = "CHAR")]
    quote: Option<Symbol>,
    /// The character before a quote inside a quoted field, or `none` where quotes are doubled
    #[arg(long, value_name = "CHAR")]
    escape: Option<Symbol>,
    /// The number of lines above the header
    #[arg(long, value_name = "N")]
    skip: Option<u32>,
    /// The number of rows between the header and the data, such as units
    #[arg(long, value_name = "N")]
    skip_after_header: Option<u64>,
    /// The number of rows below the data, such as totals
    #[arg(long, value_name = "N")]
    skip_footer: Option<u64>,
    /// What to do with rows that have no values
    #[arg(long, value_parser = choices::<EmptyRows>(), value_name = "ACTION", ignore_case = true)]
    empty_rows: Option<EmptyRows>,
    /// The column names of a file that has no header
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// The decimal mark
    #[arg(long, value_parser = choices::<DecimalMark>(), value_name = "MARK", ignore_case = true)]
    decimal: Option<DecimalMark>,
    /// The order of day, month and year in dates such as 01/02/2024
    #[arg(long, value_parser = choices::<DateOrder>(), value_name = "ORDER", ignore_case = true)]
    date_order: Option<DateOrder>,
    /// The earliest year that a two-digit year may mean, such as 1930
    #[arg(long, value_name = "YEAR")]
    century_start: Option<u16>,
    /// A value that means NULL in every column; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// Column types, such as zip=VARCHAR,price=DECIMAL(10,2)
    #[arg(long, value_name = "COLUMN=TYPE,...")]
    types: Vec<ColumnTypes>,
    /// Remove the spaces around text values
    #[arg(long)]
    trim: bool,
    /// Remove the currency signs and units from the numbers in these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    strip_units: Vec<String>,
}

impl From<ReadFlags> for ReadOptions {
    fn from(flags: ReadFlags) -> Self {
        Self {
            format: flags.format,
            sheet: flags.sheet,
            json_path: flags.json_path,
            encoding: flags.encoding,
            delimiter: flags.delimiter,
            quote: flags.quote,
            escape: flags.escape,
            skip: flags.skip,
            skip_after_header: flags.skip_after_header,
            skip_footer: flags.skip_footer,
            empty_rows: flags.empty_rows,
            columns: flags.columns,
            decimal: flags.decimal,
            date_order: flags.date_order,
            century_start: flags.century_start,
            null: flags.null,
            types: flags.types,
            trim: flags.trim,
            strip_units: flags.strip_units,
        }
    }
}
