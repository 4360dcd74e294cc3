//! Files of many chunks, whose types are guessed from their starts.

use super::*;

/// Past the sample of a single file.
const ROWS: usize = 5000;

/// A CSV file whose rows have `usual` in column `v`, and then `last`. Long quoted text makes it large with few rows.
fn file(usual: &str, last: &str) -> String {
    let filler = "a, \"\"b\"\"\r\n".to_owned() + &"x".repeat(500);
    let row = |(id, value): (usize, &str)| format!("{id},\"{filler}\",{value}\r\n");
    let values = std::iter::repeat_n(usual, ROWS).chain([last]);
    "id,filler,v\r\n".to_owned() + &values.enumerate().map(row).collect::<String>()
}

fn read_large(contents: &str, depth: SurveyDepth, threads: usize) -> Result<Read> {
    read(&[("t", contents.as_bytes())], "", TargetTable { threads: Some(threads), ..TargetTable::default() }, depth)
}

#[test]
fn a_guess_gives_what_a_whole_survey_gives_and_is_redone_only_if_wrong() {
    for (usual, last, is_wrong) in [
        ("1", "NA", false),
        ("1", "1e3", true),
        ("1", "10.5", true),
        ("1", "007", true),
        ("1", "9007199254740993", false),
        ("", "5", true),
        ("1.250", "1.250.000", true),
        ("1.250", "0.5", false),
        ("0.5", "0.1234567890123456789", true),
        ("2024-01-31", "2024-01-31 10:00:00", true),
        ("01/02/2024", "13/02/2024", false),
        ("2024-01-31 10:00:00", "2024-01-31 10:00:00Z", true),
        ("true", "yes", true),
    ] {
        let contents = file(usual, last);
        let guessed = read_large(&contents, SurveyDepth::Sample, 3).unwrap();
        let whole = read_large(&contents, SurveyDepth::Whole, 1).unwrap();
        assert!(guessed.rows == whole.rows && guessed.rows.num_rows() == ROWS + 1, "{usual} then {last}");
        assert_eq!((guessed.memory, guessed.was_reopened), (whole.memory, is_wrong), "{usual} then {last}");
    }
}

#[test]
fn a_late_fault_has_its_own_line() {
    for (last, cause) in [("1,2", "4 fields where the header has 3"), ("#REF!", "column `v` would be BIGINT")] {
        let error = read_large(&file("1", last), SurveyDepth::Sample, 3).unwrap_err().to_string();
        assert!(error.contains(&format!("line {}: {cause}", 2 * ROWS + 2)), "{error}");
    }
}

#[test]
fn a_json_key_that_comes_late_makes_a_column() {
    let contents = "{\"a\":1}\n".repeat(20_000) + "{\"b\":true,\"a\":2}\n";
    let rows = read_large(&contents, SurveyDepth::Sample, 2).unwrap().rows;
    assert_eq!(described(&rows.slice(19_999, 2)), "a BIGINT, b BOOLEAN | 1, NULL | 2, true");
}
