//! Parquet files, Arrow files and workbooks.

use arrow::{
    array::{
        ArrayRef, Decimal128Array, DurationSecondArray, FixedSizeBinaryArray, Float64Array, Int32Array, Int64Array,
        IntervalYearMonthArray, ListArray, StringArray, StructArray, TimestampMillisecondArray,
        TimestampNanosecondArray,
    },
    buffer::OffsetBuffer,
    datatypes::{DataType, Field},
};
use parquet::{
    arrow::ArrowWriter,
    data_type::{Int96, Int96Type},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};

use super::*;

fn parquet_file(name: &str, values: ArrayRef) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([(name, values)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn several_files_make_one_table() {
    let (batch, warnings) = load(&[("a", b"d,x\n01/02/2024,1\n"), ("b", b"D\n13/02/2024\n")], "", None).unwrap();
    assert_eq!(described(&batch), "d DATE, x BIGINT | 2024-02-01, 1 | 2024-02-13, NULL");
    assert!(warnings.contains("no column `x`"), "{warnings}");

    let narrow = parquet_file("X", Arc::new(Int32Array::from(vec![1])));
    let batch = RecordBatch::try_from_iter([("x", Arc::new(Int64Array::from(vec![2])) as ArrayRef)]).unwrap();
    let mut file = arrow::ipc::writer::FileWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    let mut stream = arrow::ipc::writer::StreamWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    file.write(&batch).and(stream.write(&batch)).unwrap();
    let file = file.into_inner().unwrap();
    let stream = stream.into_inner().unwrap();
    let (batch, _) = load(&[("a", &narrow), ("b", &file), ("c", &stream), ("d", b"x\n3")], "", None).unwrap();
    assert_eq!(described(&batch), "X BIGINT | 1 | 2 | 2 | 3");
    assert!(load(&[("a", &narrow), ("b", b"x\ny")], "", None).unwrap_err().to_string().contains("`y` does not fit"));
}

#[test]
fn parquet_values_are_not_cut() {
    let halves = parquet_file("x", Arc::new(Float64Array::from(vec![0.5])));
    assert!(table(&halves, "--types x=BIGINT").contains("would be rounded"));
    assert_eq!(table(&halves, "--types x=DECIMAL(3,1)"), "x DECIMAL(3,1) | 0.5");

    let text = |value| parquet_file("x", Arc::new(StringArray::from(vec![value])));
    assert_eq!(table(text("0.120"), "--types x=DECIMAL(5,2)"), "x DECIMAL(5,2) | 0.12");
    assert_eq!(table(text("2024-01-31"), "--types x=DATE"), "x DATE | 2024-01-31");
    assert!(table(text("0.125"), "--types x=DECIMAL(5,2)").contains("would be rounded"));
    assert!(table(text("2024-01-31 10:00:00"), "--types x=DATE").contains("would be rounded"));
}

fn together(files: &[Vec<u8>], flags: &str) -> String {
    let names: Vec<_> = (0..files.len()).map(|number| number.to_string()).collect();
    let files: Vec<_> = names.iter().zip(files).map(|(name, contents)| (name.as_str(), contents.as_slice())).collect();
    load(&files, flags, None).map_or_else(|error| error.to_string(), |(batch, _)| described(&batch))
}

#[test]
fn a_column_has_nanoseconds_only_if_some_value_needs_them() {
    let coarse = || parquet_file("x", Arc::new(TimestampMillisecondArray::from(vec![1])));
    let nanos = |count| parquet_file("x", Arc::new(TimestampNanosecondArray::from(vec![count])));
    let expected = |data_type, last| format!("x {data_type} | 1970-01-01 00:00:00.001 | 1970-01-01 00:00:00.{last}");
    assert_eq!(together(&[coarse(), nanos(2_000)], ""), expected("TIMESTAMP", "000002"));
    assert_eq!(together(&[coarse(), nanos(1_234)], ""), expected("TIMESTAMP_NS", "000001234"));
    assert_eq!(together(&[coarse(), nanos(1_234)], "--types x=TIMESTAMP"), expected("TIMESTAMP", "000001"));
}

/// A file of INT96 timestamps, each given as a Julian day and nanoseconds.
fn int96_file(values: &[(u32, u32)]) -> Vec<u8> {
    let schema = parse_message_type("message m { required int96 x; }").unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), Arc::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    let mut column = row_group.next_column().unwrap().unwrap();
    let values: Vec<_> = values.iter().map(|&(day, nanos)| Int96::from(vec![nanos, 0, day])).collect();
    column.typed::<Int96Type>().write_batch(&values, None, None).unwrap();
    column.close().unwrap();
    row_group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn int96_keeps_its_years_and_its_nanoseconds() {
    let year_1 = 1_721_426;
    let year_1970 = 2_440_588;
    let year_9999 = 5_373_484;
    let far = "x TIMESTAMP | 0001-01-01 00:00:00 | 9999-12-31 00:00:00.000001";
    assert_eq!(table(int96_file(&[(year_1, 0), (year_9999, 1000)]), ""), far);
    assert_eq!(table(int96_file(&[(year_1970, 5)]), ""), "x TIMESTAMP_NS | 1970-01-01 00:00:00.000000005");
    let both = int96_file(&[(year_1, 0), (year_9999, 1005)]);
    assert!(table(&both, "").contains("pass --types 'x=TIMESTAMP'"));
    assert_eq!(table(&both, "--types x=TIMESTAMP"), far);
}

#[test]
fn intervals_and_uuids_keep_their_types() {
    let type_of = |contents: Vec<u8>, flags| table(contents, flags).split(" | ").next().unwrap().to_owned();
    let months = load(&[("t", &parquet_file("x", Arc::new(IntervalYearMonthArray::from(vec![14]))))], "", None);
    let months = months.unwrap().0.column(0).clone();
    assert_eq!(
        arrow::array::AsArray::as_primitive::<arrow::datatypes::IntervalMonthDayNanoType>(&months).value(0).months,
        14
    );
    assert_eq!(type_of(parquet_file("x", Arc::new(DurationSecondArray::from(vec![90]))), ""), "x INTERVAL");
    let bytes = FixedSizeBinaryArray::try_from_iter([[7_u8; 16]].into_iter()).unwrap();
    assert_eq!(type_of(parquet_file("x", Arc::new(bytes)), ""), "x BLOB");
    let text = "x,y\n6f1c2b9e-3a4d-4e5f-8a7b-0c1d2e3f4a5b,1 day 01:30:00\n";
    assert_eq!(type_of(text.into(), "--types x=UUID,y=INTERVAL"), "x UUID, y INTERVAL");
    assert!(table(format!("{text}nope,\n"), "--types x=UUID").contains("line 3: `nope` does not fit"));
}

#[test]
fn unlike_decimals_structs_and_empty_lists_make_one_column() {
    let decimal = |value, precision, scale| {
        let values = Decimal128Array::from(vec![value]).with_precision_and_scale(precision, scale).unwrap();
        parquet_file("x", Arc::new(values))
    };
    assert_eq!(together(&[decimal(1234, 4, 1), decimal(5, 3, 3)], ""), "x DECIMAL(6,3) | 123.400 | 0.005");

    let structs = ["a", "b"].map(|name| {
        let fields = vec![(name, Arc::new(Int32Array::from(vec![1])) as ArrayRef)];
        parquet_file("x", Arc::new(StructArray::try_from(fields).unwrap()))
    });
    assert_eq!(together(&structs, ""), "x STRUCT(a INTEGER, b INTEGER) | {a: 1, b: NULL} | {a: NULL, b: 1}");

    let list = |items: ArrayRef| {
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        parquet_file("x", Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([items.len()]), items, None)))
    };
    let words = || list(Arc::new(StringArray::from(vec!["a"])));
    for item_type in [DataType::Null, DataType::Int32] {
        let empty = || list(arrow::array::new_empty_array(&item_type));
        assert_eq!(together(&[empty(), words()], ""), "x VARCHAR[] | [] | [a]");
        assert_eq!(together(&[words(), empty()], ""), "x VARCHAR[] | [a] | []");
    }
    assert!(together(&[words(), list(Arc::new(Int32Array::from(vec![1])))], "").contains("is INTEGER[] here"));
}

#[test]
fn several_readers_of_a_large_file_give_the_rows_of_one() {
    let column = |factor: i64| Arc::new(Int64Array::from_iter_values((0..140_000).map(|row| row * factor))) as ArrayRef;
    let batch = RecordBatch::try_from_iter(["a", "b", "c", "d"].into_iter().zip([1, 2, 3, 4].map(column))).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let file = writer.into_inner().unwrap();
    for threads in [1, 8, 32] {
        let target = TargetTable { threads: Some(threads), ..TargetTable::default() };
        assert!(read(&[("t", &file)], "", target, SurveyDepth::Whole).unwrap().rows.columns() == batch.columns());
    }
}

#[test]
fn long_values_come_in_small_batches() {
    let long = "x".repeat(1 << 20);
    let folder = tempfile::tempdir().unwrap();
    for contents in [
        parquet_file("x", Arc::new(StringArray::from(vec![long.as_str(); 20]))),
        format!("x\n{}", format!("{long}\n").repeat(20)).into_bytes(),
        format!("{{\"x\":\"{long}\"}}\n").repeat(20).into_bytes(),
    ] {
        let input = open(&folder, &[("t", &contents)], "", TargetTable::default(), &Arc::default(), SurveyDepth::Whole)
            .unwrap();
        let sizes: Vec<_> = input.batches().map(|batch| batch.unwrap().num_rows()).collect();
        assert!(sizes.iter().sum::<usize>() == 20 && sizes.iter().all(|&rows| rows <= 8), "{sizes:?}");
    }
}

/// A workbook whose sheets have the given names and `<row>` elements. Style 1 is a date, and style 2 a time.
fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    let each = |write: &dyn Fn(usize, &str) -> String| -> String {
        sheets.iter().enumerate().map(|(number, (name, _))| write(number, name)).collect()
    };
    let listed = each(&|number, name| format!(r#"<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>"#));
    let kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let related = each(&|number, _| {
        format!(r#"<Relationship Id="r{number}" Type="{kind}/worksheet" Target="worksheets/s{number}.xml"/>"#)
    });
    let root = format!(r#"<Relationship Id="w" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>"#);
    let styles =
        r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="21"/></cellXfs></styleSheet>"#;
    let mut parts = vec![
        ("_rels/.rels".to_owned(), format!("<Relationships>{root}</Relationships>")),
        ("xl/workbook.xml".into(), format!(r#"<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>"#)),
        ("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{related}</Relationships>")),
        ("xl/styles.xml".into(), styles.into()),
    ];
    for (number, (_, rows)) in sheets.iter().enumerate() {
        parts.push((
            format!("xl/worksheets/s{number}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        ));
    }
    zipped(&parts.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes())).collect::<Vec<_>>())
}

#[test]
fn a_sheet_keeps_its_types_and_is_chosen_by_name_or_number() {
    let text = |cell: &str, text: &str| format!(r#"<c r="{cell}" t="inlineStr"><is><t>{text}</t></is></c>"#);
    let header =
        [("B3", "zip"), ("C3", "price"), ("D3", "day"), ("E3", "at"), ("F3", "ok")].map(|(c, t)| text(c, t)).concat();
    let values = r#"<c r="C4"><v>1.234</v></c><c r="D4" s="1"><v>45322</v></c><c r="E4" s="2"><v>0.5</v></c><c r="F4" t="b"><v>1</v></c>"#;
    let title = text("B1", "Sales");
    let zip = text("B4", "8001");
    let short_row = text("B6", "a, \"b\"");
    let sales = format!(
        r#"<row r="1">{title}</row><row r="3">{header}</row><row r="4">{zip}{values}</row><row r="6">{short_row}</row>"#
    );
    let expected = "zip VARCHAR, price DOUBLE, day DATE, at TIME, ok BOOLEAN | 8001, 1.234, 2024-01-31, 12:00:00, true \
                    | a, \"b\", NULL, NULL, NULL, NULL";
    assert_eq!(table(workbook(&[("Blank", ""), ("Sales", &sales)]), ""), expected);

    let notes = format!(r#"<row r="1">{}</row>"#, text("A1", "note"));
    let both = workbook(&[("Notes", &notes), ("Sales", &sales)]);
    assert!(table(&both, "").contains("`Notes`, `Sales` all have values; choose one with --sheet"));
    assert_eq!([table(&both, "--sheet sales"), table(&both, "--sheet 2")], [expected, expected]);
    assert!(table(&both, "--sheet Sale").contains("did you mean `Sales`?"));
}
