//! Each form of a file must give the same table as the clean one, or say why not.

use arrow::datatypes::{DataType, Field, Schema};
use clap::Parser;
use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
use ripple_engine::ErrorKind;

use super::*;
use crate::{
    input::{Listing, list},
    limits,
};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

const CLEAN: &str = "id,name,price,day\n1,Zoë,1234.5,2024-01-31\n2,Bob,-0.75,2024-02-03\n";
const CLEAN_TABLE: &str =
    "id BIGINT, name VARCHAR, price DOUBLE, day DATE | 1, Zoë, 1234.5, 2024-01-31 | 2, Bob, -0.75, 2024-02-03";

#[test]
fn every_detected_form_equals_the_clean_file() {
    let semicolons = CLEAN.replace(',', ";");
    let dates = |first, second| CLEAN.replace("2024-01-31", first).replace("2024-02-03", second);
    let quoted = |quote: &str| {
        CLEAN
            .lines()
            .map(|line| format!("{quote}{}{quote}\n", line.replace(',', &format!("{quote},{quote}"))))
            .collect()
    };
    let json = r#"{"id":1,"name":"Zo\u00eb","price":1234.5,"day":"2024-01-31"}
                  {"day":"2024-02-03","ID":2,"name":"Bob","price":-75e-2}"#;
    let texts: Vec<(&str, String)> = vec![
        ("clean", CLEAN.into()),
        ("semicolons", semicolons.clone()),
        ("tabs", CLEAN.replace(',', "\t")),
        ("pipes", CLEAN.replace(',', "|")),
        ("sep line", format!("sep=;\n{semicolons}")),
        ("all quoted", quoted("\"")),
        ("single quotes", quoted("'")),
        ("quoted and padded", quoted("\"").replace(',', " , ")),
        ("padded", CLEAN.replace(',', ", ")),
        ("CRLF", CLEAN.replace('\n', "\r\n")),
        ("CR", CLEAN.replace('\n', "\r")),
        ("no last line end", CLEAN.trim_end().into()),
        ("byte-order mark", format!("\u{feff}{CLEAN}")),
        ("title", format!("Sales report\n\n{CLEAN}")),
        ("padded title", format!("Sales report,,,\n,,,\n{CLEAN}")),
        ("export details", format!("Exported,2024-03-01\nBy,me,here\n\n{CLEAN}")),
        ("comments", format!("# made, with, care, today\n#\n{CLEAN}")),
        ("details as wide as the table", format!("From,2024-01-01,to,2024-03-01\n\n{CLEAN}")),
        ("group names", format!("Who,,What,\n{CLEAN}")),
        ("blank lines", CLEAN.replace('\n', "\n\n  \n")),
        ("rows of separators", format!("{CLEAN},,,\n,,,\n")),
        ("trailing separator", CLEAN.replace('\n', ",\n")),
        ("trailing separator on rows", dates("2024-01-31,", "2024-02-03,")),
        ("spaces in the header", CLEAN.replace("id,name,", " id ,name\u{a0},")),
        ("repeated header", CLEAN.replace("\n2,", "\nid,name,price,day\n2,")),
        ("decimal commas", semicolons.replace('.', ",")),
        ("thousands points", semicolons.replace('.', ",").replace("1234", "1.234")),
        ("thousands commas", CLEAN.replace("1234.5", "\"1,234.5\"")),
        ("thousands spaces", CLEAN.replace("1234", "1\u{a0}234")),
        ("full-width digits", CLEAN.replace("1234.5", "１２３４．５")),
        ("brackets", CLEAN.replace("-0.75", "(0.75)")),
        ("day first", dates("31/01/2024", "03/02/2024")),
        ("month first", dates("1/31/2024", "2/3/2024")),
        ("month names", dates("31 Jan 2024", "\"Feb 3, 2024\"")),
        ("JSON Lines", json.into()),
        ("JSON array", format!("[\n{}\n]", json.replace('\n', ",\r\n"))),
    ];
    let encoded = [
        ("UTF-16LE", utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes)),
        ("UTF-16 JSON", utf16(&format!("\u{feff}{json}"), u16::to_le_bytes)),
        ("Windows-1252", encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned()),
        ("gzip", gzipped(CLEAN.as_bytes())),
        ("zstd", zstd::encode_all(CLEAN.as_bytes(), 1).unwrap()),
        ("zip", zipped(&[("__MACOSX/._t.csv", b"other"), ("t.csv", CLEAN.as_bytes())])),
    ];
    for (form, bytes) in texts.into_iter().map(|(form, text)| (form, text.into_bytes())).chain(encoded) {
        assert_eq!(table(bytes, ""), CLEAN_TABLE, "{form}");
    }
}

#[test]
fn each_doubt_is_refused_with_its_line_and_the_flag_that_settles_it() {
    let cases: &[(&[u8], &str, &str, &str)] = &[
        (b"a,b\n1,01/02/2024\n", "line 2", "--date-order dmy", "a BIGINT, b DATE | 1, 2024-02-01"),
        (b"a,b\n1,\"1,234\"\n", "line 2", "--decimal point", "a BIGINT, b BIGINT | 1, 1234"),
        (b"a;b\n1;1.234\n", "line 2", "--decimal comma", "a BIGINT, b BIGINT | 1, 1234"),
        (b"a,b\n1.5,\"1,2\"\n", "line 2", "--types b=VARCHAR", "a DOUBLE, b VARCHAR | 1.5, 1,2"),
        (b"a\n1/31/2024\n31/1/2024\n", "line 2", "--types a=VARCHAR", "a VARCHAR | 1/31/2024 | 31/1/2024"),
        (b"a\0\n\0x\0\n\0", "line 1", "--encoding utf-16le", "a VARCHAR | x"),
        (b"a,b;c\nx,y;z\n", "line 1", "--delimiter ;", "a,b VARCHAR, c VARCHAR | x,y, z"),
        (b"1,x\n2,y\n", "line 1", "--columns a,b", "a BIGINT, b VARCHAR | 1, x | 2, y"),
        (b"a,A\nx,y\n", "line 1", "--skip 1 --columns a,b", "a VARCHAR, b VARCHAR | x, y"),
        (b"a,b\nkg,m\n1,2\n", "line 2", "--skip-after-header 1", "a BIGINT, b BIGINT | 1, 2"),
        (b"a,b\nx,1\nTotal,1\n", "line 3", "--skip-footer 1", "a VARCHAR, b BIGINT | x, 1"),
        (b"a,b\nx,1\n\n1 row\n", "line 4", "--skip-footer 1", "a VARCHAR, b BIGINT | x, 1"),
        (b"a,b\n1,\"x\n2,y\n", "line 2", "--quote none", "a BIGINT, b VARCHAR | 1, \"x | 2, y"),
        (b"2001,x\n2002,y\n", "line 1", "--columns a,b", "a BIGINT, b VARCHAR | 2001, x | 2002, y"),
        (b"x,5\ny,\nz,7\n", "line 1", "--columns a,b", "a VARCHAR, b BIGINT | x, 5 | y, NULL | z, 7"),
        (b"x,true\ny,false\n", "line 1", "--columns a,b", "a VARCHAR, b BOOLEAN | x, true | y, false"),
        (b"x,9:05\ny,9:06\n", "line 1", "--columns a,b", "a VARCHAR, b TIME | x, 09:05:00 | y, 09:06:00"),
        (b"x,x@a.org\ny,y@a.org\n", "line 1", "--columns a,b", "a VARCHAR, b VARCHAR | x, x@a.org | y, y@a.org"),
        (b"a;b\nx;1\nGesamtergebnis;1\n", "line 3", "--skip-footer 1", "a VARCHAR, b BIGINT | x, 1"),
        (b"a,b\nx,1\ny,2\nz,4\n,7\n", "line 5", "--skip-footer 1", "a VARCHAR, b BIGINT | x, 1 | y, 2 | z, 4"),
        (b"a,b\n7,1\n8,2\nAll,3\n", "line 4", "--skip-footer 1", "a BIGINT, b BIGINT | 7, 1 | 8, 2"),
        (b"a\tb\n1\t\"x\n2\ty\n3\tz\"\n", "line 2", "--quote none", "a BIGINT, b VARCHAR | 1, \"x | 2, y | 3, z\""),
        (b"a,b\n1,x\n2,y\nBy me,\n", "line 4", "--skip-footer 1", "a BIGINT, b VARCHAR | 1, x | 2, y"),
        (b"a,b\nx,1\nTotal,1\nBy me,\nPage 1,\n", "line 3", "--skip-footer 3", "a VARCHAR, b BIGINT | x, 1"),
        (b"a,b\n$1,\"$1,234.50\"\nx,-$2\n", "line 2", "--strip-units b", "a VARCHAR, b DOUBLE | $1, 1234.5 | x, -2.0"),
        (b"a,b\n,kg\nx,2\n", "line 2", "--skip-after-header 1", "a VARCHAR, b BIGINT | x, 2"),
        (b"a,b\n,$\nx,2\n", "line 2", "--skip-after-header 1", "a VARCHAR, b BIGINT | x, 2"),
        (b"a\n1\n#REF!\n", "line 3", "--null #REF!", "a BIGINT | 1 | NULL"),
        (b"date\n45322\n", "line 2", "--types date=DATE", "date DATE | 2024-01-31"),
        (b"a\n1/31/55\n", "line 2", "--century-start 1930", "a DATE | 1955-01-31"),
        (b"a~b\n1~x\n", "line 1", "--delimiter ~", "a BIGINT, b VARCHAR | 1, x"),
        (b"a,b\r\n1,2\r\n,\r\n3,4\r\n", "line 3", "--empty-rows skip", "a BIGINT, b BIGINT | 1, 2 | 3, 4"),
        (b"a,b\r\n1,2\r\n,\r\n", "line 3", "--empty-rows keep", "a BIGINT, b BIGINT | 1, 2 | NULL, NULL"),
        (b"a\n10:00:00.123456789\n", "line 2", "--types a=TIME", "a TIME | 10:00:00.123456"),
        (
            b"a\n2024-01-31 10:00+02\n2024-01-31 10:00\n",
            "line 2",
            "--types a=TIMESTAMP",
            "a TIMESTAMP | 2024-01-31 08:00:00 | 2024-01-31 10:00:00",
        ),
        (br#"{"page":1,"data":[{"a":1},{"a":2}],"next":{"x":[]}}"#, "line 1", "--json-path data", "a BIGINT | 1 | 2"),
        (br#"{"r":{"n":"}","docs":[{"a":1}]}}"#, "line 1", "--json-path $.r.docs[*]", "a BIGINT | 1"),
        (br#"{"a":[{"b":1}]}"#, "line 1", "--json-path $", "a STRUCT(b BIGINT)[] | [{b: 1}]"),
    ];
    for &(contents, line, flags, settled) in cases {
        let error = load(&[("t", contents)], "", None).unwrap_err();
        let message = error.to_string();
        let flag = flags.split(' ').next().unwrap();
        assert!(error.kind() == ErrorKind::Input && message.contains(line) && message.contains(flag), "{message}");
        assert_eq!(table(contents, flags), settled);
    }
}

#[test]
fn malformed_files_name_their_fault() {
    let packed = gzipped(CLEAN.as_bytes());
    let tar = [&b"t.csv"[..], &[0; 252], b"ustar"].concat();
    let two_files = zipped(&[("a.csv", b"x\n1\n"), ("b.csv", b"x\n2\n")]);
    let cases: [(&[u8], &str); 16] = [
        (b"\n<!doctype html>\n<p>Not found\n", "a web page"),
        (&tar, "a tar archive"),
        (&two_files, "holds 2 files"),
        (b"[[1,2],[3,4]]", "one array of objects"),
        (b"", "is empty"),
        (b"a,b\r\nx,\"y\r\nz\"\r\n1,2,3\r\n4,5\r\n", "line 4: 3 fields where the header has 2"),
        (b"a,b\nx,\"y\"z\n", "line 2: a quoted field"),
        (b"a,b\n1,Zo\xc3\xab\n2,Zo\xeb\n", "some lines are UTF-8 and others are not"),
        (b"a,b\nx,y,z,w\nq,r,s,t\n", "line 2: 4 fields where the header has 2"),
        (b"PK\x03\x04", "cut short"),
        (b"PAR1\x15cut short", "not a whole Parquet file"),
        (&packed[..packed.len() - 9], "cut short"),
        (b"{\"a\":1}\n{\"a\":\n1,}\n", "line 3: malformed JSON"),
        (b"[{\"a\":1},\n", "not closed"),
        (b"[{\"a\":1},\n2]", "line 2: unexpected '2'"),
        (b"{\"a\":1,\"A\":2}", "comes twice"),
    ];
    for (contents, cause) in cases {
        let error = load(&[("t", contents)], "", None).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn skipping_past_the_end_is_an_error_however_far() {
    assert!(table(CLEAN, "--skip 4294967295").contains("line 4294967296: there is no header here"));
    assert!(Flags::try_parse_from(["load", "--skip", "18446744073709551615"]).is_err());
}

#[test]
fn a_type_fits_every_value() {
    for (values, expected) in [
        ("007 8", "VARCHAR | 007 | 8"),
        ("9223372036854775807 -1", "BIGINT | 9223372036854775807 | -1"),
        ("9223372036854775808 1", "VARCHAR | 9223372036854775808 | 1"),
        ("9007199254740993 0.5", "DECIMAL(38,1) | 9007199254740993.0 | 0.5"),
        ("+41791234567", "VARCHAR | +41791234567"),
        ("1 NA n/a NULL \"\"", "BIGINT | 1 | NULL | NULL | NULL | NULL"),
        ("NA DE \"\"", "VARCHAR | NA | DE | "),
        ("1.234 NaN -inf", "DOUBLE | 1.234 | NaN | -inf"),
        ("192.168.100.200", "VARCHAR | 192.168.100.200"),
        ("Nan", "VARCHAR | Nan"),
        ("TRUE false", "BOOLEAN | true | false"),
        ("1.2.10 1.2.11", "VARCHAR | 1.2.10 | 1.2.11"),
        ("2024-01-31T10:00:00.123456789", "TIMESTAMP_NS | 2024-01-31 10:00:00.123456789"),
        ("9:05 23:59:59.5", "TIME | 09:05:00 | 23:59:59.500"),
        ("2024-01-31 9999-12-31T01:02", "TIMESTAMP | 2024-01-31 00:00:00 | 9999-12-31 01:02:00"),
        (r#""a\"b""#, "VARCHAR | a\"b"),
        (r#""\"" "C:\temp" "a\\" "b""c""#, r#"VARCHAR | " | C:\temp | a\ | b"c"#),
    ] {
        assert_eq!(table(format!("x\n{}", values.replace(' ', "\n")), ""), format!("x {expected}"));
    }
    assert!(table(format!("x\n{}1.5\n", "1\n".repeat(50_000)), "").starts_with("x DOUBLE | 1.0"));
    assert_eq!(table("x,y\nNA,-\nDE,1\n", "--null NA --null -"), "x VARCHAR, y BIGINT | NULL, NULL | DE, 1");
    assert_eq!(table("#,,,x\n1,,,2\n", ""), "# BIGINT, x BIGINT | 1, 2");
    assert_eq!(table(",x\n0,a\n", ""), "column1 BIGINT, x VARCHAR | 0, a");
    assert_eq!(table("land,2020,2021\nch,1,2\n", ""), "land VARCHAR, 2020 BIGINT, 2021 BIGINT | ch, 1, 2");
}

#[test]
fn json_keeps_its_own_types_and_its_structure() {
    let json = r#"{"a":"1","b":[1,2.5],"c":{"d":true},"e":[1,"x"],"f":18446744073709551616} {"b":null,"g":1.234}"#;
    assert_eq!(
        table(json, ""),
        "a VARCHAR, b DOUBLE[], c STRUCT(d BOOLEAN), e VARCHAR, f VARCHAR, g DOUBLE \
         | 1, [1.0, 2.5], {d: true}, [1,\"x\"], 18446744073709551616, NULL | NULL, NULL, NULL, NULL, NULL, 1.234"
    );
}

#[test]
fn json_loses_no_digit_and_no_repeated_key() {
    assert_eq!(table(r#"{"a":12e3,"b":[1e300,1]}"#, ""), "a DOUBLE, b DOUBLE[] | 12000.0, [1e300, 1.0]");
    assert_eq!(table(r#"{"a":[1,9007199254740993,2]}"#, ""), "a BIGINT[] | [1, 9007199254740993, 2]");
    for list in ["[9007199254740993,0.5]", "[0.5,9007199254740993]", "[99999999999999.99]", r#"{"x":1,"x":2}"#] {
        assert_eq!(table(format!(r#"{{"a":{list}}}"#), ""), format!("a VARCHAR | {list}"));
    }
}

#[test]
fn a_tables_lists_and_maps_take_only_what_they_hold_exactly() {
    let key = Field::new("key", DataType::Utf8, false);
    let value = Field::new("value", DataType::Int32, true);
    let map = Field::new_map("a", "entries", key, value, false, true).data_type().clone();
    for (data_type, held, shown, cut) in [
        (DataType::new_list(DataType::Decimal128(5, 2), true), "[0.5, \"1\"]", "[0.50, 1.00]", "[0.125]"),
        (DataType::new_list(DataType::Date32, true), r#"["2024-01-31"]"#, "[2024-01-31]", r#"["2024-01-31T10:00:00"]"#),
        (map, r#"{"k":1}"#, "{k: 1}", r#"{"k":1.5}"#),
    ] {
        let stored = Schema::new(vec![Field::new("a", data_type, true)]);
        let read = |json: &str| load(&[("t", format!("{{\"a\":{json}}}").as_bytes())], "", Some(&stored));
        assert_eq!(output::rows(&read(held).unwrap().0).unwrap(), [[shown]]);
        assert!(read(cut).unwrap_err().to_string().contains("does not fit"), "{cut}");
    }
}

#[test]
fn values_that_are_kept_as_text_come_with_a_notice() {
    for (contents, notice) in [
        (&b"x\n1\n2\n2b\n"[..], "line 4: column `x` holds mostly numbers, but is read as text because of `2b`"),
        (b"{\"x\":\"1.5\"}", "--types x=DOUBLE"),
        (b"x\n5%\n3 kg\n", "carry a unit"),
        (b"x,y\n1, a \n2,b\n", "--trim"),
        (b"Title\nx,y\n1,2\n", "line 2: taken as the header"),
        (b"x\nZo\xeb\n", "windows-1252"),
    ] {
        let (_, notices) = load(&[("t", contents)], "", None).unwrap();
        assert!(notices.contains(notice), "{notice}: {notices}");
    }
    assert_eq!(load(&[("t", b"full name\nAnn Lee\nBo Li\n")], "", None).unwrap().1, "");
}

#[test]
fn other_scripts_are_decoded() {
    for (encoding, words) in [
        (encoding_rs::WINDOWS_1251, "Привет из Москвы"),
        (encoding_rs::WINDOWS_1252, "£ and naïve"),
        (encoding_rs::WINDOWS_1250, "Zażółć gęślą jaźń"),
        (encoding_rs::SHIFT_JIS, "これは日本語のテキストです"),
    ] {
        let text = format!("a,b\n1,{words}\n");
        assert_eq!(table(encoding.encode(&text).0, ""), format!("a BIGINT, b VARCHAR | 1, {words}"));
    }
}

#[test]
fn small_ordinary_files_need_no_flags() {
    for (contents, expected) in [
        ("name,city\nAnn,Oslo\nBo,Oslo\n", "name VARCHAR, city VARCHAR | Ann, Oslo | Bo, Oslo"),
        ("k,n\na,1\nb,2\nc,3\n", "k VARCHAR, n BIGINT | a, 1 | b, 2 | c, 3"),
        ("k,n\na,10\nTotal Wine,7\n", "k VARCHAR, n BIGINT | a, 10 | Total Wine, 7"),
        ("id\tnote\n1\t\"a\nb\tc\"\n", "id BIGINT, note VARCHAR | 1, a\nb\tc"),
        ("a,b\n2,5\n1,1\n0,0\n", "a BIGINT, b BIGINT | 2, 5 | 1, 1 | 0, 0"),
        ("sales_per_day\n45322\n", "sales_per_day BIGINT | 45322"),
        (r#"{"id":1,"tags":[]}"#, r#"id BIGINT, tags "NULL"[] | 1, []"#),
    ] {
        assert_eq!(table(contents, ""), expected);
    }
}

#[test]
fn a_row_with_no_values_is_null_unless_it_is_padding() {
    assert_eq!(table("a,b\n,\n1,2\n\n,\n", ""), "a BIGINT, b BIGINT | NULL, NULL | 1, 2 | NULL, NULL");
    assert_eq!(table("a,b\n1,2\n\"\",\n\"\",\n", ""), "a BIGINT, b BIGINT | 1, 2 | NULL, NULL | NULL, NULL");
    assert_eq!(table("a\nx\n\n\"\"\n\n", ""), "a VARCHAR | x | NULL |  | NULL");
    assert_eq!(table("a\n1\n\n", ""), "a BIGINT | 1");
    let keyed = TargetTable { pk: vec!["a".into()], ..TargetTable::default() };
    let read = read(&[("t", b"a,b\n,\n1,2\n,\n")], "", keyed, SurveyDepth::Whole).unwrap();
    assert_eq!(described(&read.rows), "a BIGINT, b BIGINT | 1, 2");
}

#[test]
fn the_tables_names_and_narrow_types_win_and_nothing_is_rounded() {
    let types = [("Zip", DataType::Utf8), ("n", DataType::Int8), ("unit_price", DataType::Decimal128(5, 2))];
    let stored = Schema::new(types.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec());
    let read = |row: &str| load(&[("t", format!("ZIP,N,Unit Price\n{row}").as_bytes())], "", Some(&stored));
    let expected = "Zip VARCHAR, n TINYINT, unit_price DECIMAL(5,2) | 8001, 12, 1.50";
    assert_eq!(described(&read("8001,12.0,1.5").unwrap().0), expected);
    for (row, value) in [("x,128,1", "`128`"), ("x,1.5,1", "`1.5`"), ("x,1,0.125", "`0.125`"), ("x,1,1000", "`1000`")] {
        let message = read(row).unwrap_err().to_string();
        assert!(message.contains(&format!("line 2: {value} does not fit")), "{message}");
    }
}

#[test]
fn a_glob_matches_in_order_and_a_missing_file_suggests_its_neighbour() {
    let folder = tempfile::Builder::new().prefix("a[1]").tempdir().unwrap();
    ["b.csv", "a.csv", ".a.csv"].iter().for_each(|name| std::fs::write(folder.path().join(name), "x").unwrap());
    let found = list(folder.path(), &["*.csv".into(), "a.csv".into(), "./a.csv".into()]).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|file| file.name.as_str())), ["a.csv", "b.csv"]);
    let unmatched = Listing::new(folder.path(), &["*.json".into()]).unwrap().complete().unwrap_err();
    assert!(unmatched.to_string().starts_with("no file matches"), "{unmatched}");
    let missing = Listing::new(folder.path(), &["b.cvs".into()]).unwrap().complete().unwrap_err();
    assert!(missing.to_string().ends_with("did you mean `b.csv`?"), "{missing}");
}

#[test]
fn limits_hold_just_under_and_just_past() {
    let kind =
        |contents: String, flags| load(&[("t", contents.as_bytes())], flags, None).err().map(|error| error.kind());
    for (over, expected) in [(0, None), (1, Some(ErrorKind::Limit))] {
        let names: Vec<_> = (0..limits::COLUMNS + over).map(|index| format!("c{index}")).collect();
        assert_eq!(kind(names.join(","), "--delimiter ,"), expected);
        assert_eq!(kind(format!("{{\"{}\":1}}", names.join("\":1,\"")), ""), expected);
        let depth = limits::NESTING + over - 1;
        assert_eq!(kind(format!("{{\"a\":{}1{}}}", "[".repeat(depth), "]".repeat(depth)), "--types a=TEXT"), expected);
    }
}

#[test]
fn a_quote_that_is_never_closed_stops_at_the_limit_on_a_record() {
    let mut contents = b"a,b\n1,2\n3,\"".to_vec();
    contents.resize(limits::RECORD_BYTES + (1 << 20), b'x');
    let error = load(&[("t", &contents)], "--delimiter ,", None).unwrap_err();
    assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("line 3"), "{error}");
}

/// A row of each inferred type, as its values.
type Row = (Option<i64>, Option<i32>, Option<u16>, Option<String>);

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn random_tables_in_random_forms_read_back(
        rows in vec((option::of(any::<i64>()), option::of(any::<i32>()), option::of(any::<u16>()), option::of("[a-cé ,;|\t\"'\r\n]{0,6}")), 0..12),
        delimiter in prop::sample::select(vec![",", ";", "\t", "|"]),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        date_form in prop::sample::select(vec!["%Y-%m-%d", "%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%b %-d, %Y"]),
        (comma, grouped, titled, packed) in any::<(bool, bool, bool, bool)>(),
        encoding in 0..3,
    ) {
        // The first row settles every spelling.
        let rows: Vec<Row> = [(Some(1), Some(150), Some(30), Some("xé".into()))].into_iter().chain(rows).collect();
        let day = |days: u16| chrono::NaiveDate::default() + chrono::Days::new(days.into());
        let money = |cents: i32| {
            let whole = u64::from(cents.unsigned_abs() / 100);
            let whole = if grouped { output::number(whole) } else { whole.to_string() };
            let (whole, mark) = if comma { (whole.replace(',', "."), ',') } else { (whole, '.') };
            format!("{}{whole}{mark}{:02}", if cents < 0 { "-" } else { "" }, cents.unsigned_abs() % 100)
        };
        let field = |value: Option<String>| match value {
            Some(value) if value.is_empty() || value.contains(delimiter) || value.contains(['"', '\r', '\n']) => {
                format!("\"{}\"", value.replace('"', "\"\""))
            }
            value => value.unwrap_or_default(),
        };
        let mut file = if titled { format!("Report{line_end}{line_end}") } else { String::new() };
        file += &(["row", "n", "money", "day", "words"].join(delimiter) + line_end);
        let mut expected = "row BIGINT, n BIGINT, money DOUBLE, day DATE, words VARCHAR".to_owned();
        for (index, (n, cents, days, words)) in rows.into_iter().enumerate() {
            let index = Some(index.to_string());
            let n = n.map(|n| n.to_string());
            let written = [index.clone(), n.clone(), cents.map(money), days.map(|d| day(d).format(date_form).to_string()), words.clone()];
            file += &(written.map(field).join(delimiter) + line_end);
            let values = [index, n, cents.map(|c| format!("{:?}", f64::from(c) / 100.0)), days.map(|d| day(d).to_string()), words];
            expected += &format!(" | {}", values.map(|value| value.unwrap_or("NULL".into())).join(", "));
        }
        let bytes = match encoding {
            0 => file.into_bytes(),
            1 => format!("\u{feff}{file}").into_bytes(),
            _ => utf16(&format!("\u{feff}{file}"), u16::to_le_bytes),
        };
        prop_assert_eq!(table(if packed { gzipped(&bytes) } else { bytes }, ""), expected);
    }
}
