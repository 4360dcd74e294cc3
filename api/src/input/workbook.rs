//! Workbooks. A sheet is copied to CSV, so titles, headers and totals are found as in any CSV file.

use std::io::{self, BufWriter, Read, Seek, Write};

use calamine::{Data, ExcelDateTime, Reader, SheetType, SheetVisible, Sheets, open_workbook_auto_from_rs};
use ripple_engine::{Result, internal::did_you_mean};

use super::{columnar::catch_panics, file::InputFile, unpacked::UnpackedFile};
use crate::limits;

/// The CSV copy of the sheet named `wanted`, and its number of columns.
pub fn open_sheet(unpacked: &UnpackedFile, wanted: Option<&str>) -> Result<(UnpackedFile, usize)> {
    let file = &unpacked.file;
    catch_panics(file, || {
        let mut workbook = open_workbook_auto_from_rs(unpacked.seekable()?.raw()?).map_err(|_| {
            file.error("not a whole workbook, or one with a password; fetch it again, or save the sheet as CSV")
        })?;
        let name = choose_sheet(file, &mut workbook, wanted)?;
        let mut csv = SheetWriter {
            out: BufWriter::new(tempfile::tempfile().map_err(|error| file.error(error))?),
            row: 0,
            column: 0,
            width: 1,
        };
        visit_cells(file, &mut workbook, &name, |row, column, value| {
            limits::check_columns(column + 1, file.at(row as u64 + 1))?;
            csv.write(row, column, value).map(|()| true).map_err(|error| file.error(error))
        })?;
        let mut copy = csv.out.into_inner().map_err(|error| file.error(error))?;
        copy.rewind().map_err(|error| file.error(error))?;
        Ok((unpacked.with_text(copy)?, csv.width))
    })
}

/// The sheet named `wanted`, or else the only visible one that has values.
fn choose_sheet<R: Read + Seek>(file: &InputFile, workbook: &mut Sheets<R>, wanted: Option<&str>) -> Result<String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let listed = |names: &[&str]| format!("`{}`", names.join("`, `"));
    if let Some(wanted) = wanted {
        let names: Vec<_> = sheets.iter().map(|sheet| sheet.name.as_str()).collect();
        let by_name = names.iter().find(|name| name.trim().to_lowercase() == wanted.trim().to_lowercase());
        let by_number = || names.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
        return by_name.or_else(by_number).map(|name| (*name).to_owned()).ok_or_else(|| {
            let nearest = did_you_mean(wanted, names.iter().copied());
            file.error(format!("there is no sheet `{wanted}` among {}{nearest}", listed(&names)))
        });
    }
    let mut filled = Vec::new();
    for sheet in sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        visit_cells(file, workbook, &sheet.name, |_, _, _| {
            filled.push(sheet.name.as_str());
            Ok(false)
        })?;
    }
    match *filled {
        [only] => Ok(only.to_owned()),
        [] => Err(file.error("the workbook is empty; a table with no rows still needs its header")),
        _ => Err(file.error(format!("the sheets {} all have values; choose one with --sheet", listed(&filled)))),
    }
}

/// Calls `visit` with the row, column and value of each cell that has one, row by row, until it gives false.
fn visit_cells<R: Read + Seek>(
    file: &InputFile,
    workbook: &mut Sheets<R>,
    sheet: &str,
    mut visit: impl FnMut(usize, usize, &Data) -> Result<bool>,
) -> Result<()> {
    let mut last = None;
    let mut visit_filled = |row: usize, column: usize, value: &Data| match value {
        Data::Empty => Ok(true),
        // A formula that shows nothing.
        Data::String(text) if text.is_empty() => Ok(true),
        _ if last.replace((row, column)) >= Some((row, column)) => Err(file.unreadable("its cells are out of order")),
        _ => visit(row, column, value),
    };
    if let Sheets::Xlsx(workbook) = workbook {
        let mut cells = workbook.worksheet_cells_reader(sheet).map_err(|error| file.unreadable(error))?;
        while let Some(cell) = cells.next_cell().map_err(|error| file.unreadable(error))? {
            let (row, column) = cell.get_position();
            if !visit_filled(row as usize, column as usize, &cell.get_value().clone().into())? {
                break;
            }
        }
        return Ok(());
    }
    // The older and rarer formats can only be read whole.
    let range = workbook.worksheet_range(sheet).map_err(|error| file.unreadable(error))?;
    let (top, left) = range.start().unwrap_or_default();
    for (row, column, value) in range.used_cells() {
        if !visit_filled(top as usize + row, left as usize + column, value)? {
            break;
        }
    }
    Ok(())
}

/// Writes cells as CSV, with quotes around text and only there.
struct SheetWriter<W> {
    out: W,
    row: usize,
    column: usize,
    width: usize,
}

impl<W: Write> SheetWriter<W> {
    /// Writes the cell at `row` and `column`. Cells must come in order.
    fn write(&mut self, row: usize, column: usize, value: &Data) -> io::Result<()> {
        if row > self.row {
            io::copy(&mut io::repeat(b'\n').take((row - self.row) as u64), &mut self.out)?;
            self.column = 0;
        }
        self.out.write_all(",".repeat(column - self.column).as_bytes())?;
        self.row = row;
        self.column = column;
        self.width = self.width.max(column + 1);
        match value {
            Data::String(text) => write!(self.out, "\"{}\"", text.replace('"', "\"\"")),
            Data::Float(number) if number.abs() >= 1e18 => write!(self.out, "{number:e}"),
            Data::DateTime(moment) => self.out.write_all(moment_text(moment).as_bytes()),
            other => write!(self.out, "{other}"),
        }
    }
}

/// A cell with a format for dates or times, in ISO 8601.
fn moment_text(moment: &ExcelDateTime) -> String {
    let clock = |millis: u64| {
        let seconds = millis / 1000;
        format!("{:02}:{:02}:{:02}.{:03}", seconds / 3600, seconds / 60 % 60, seconds % 60, millis % 1000)
    };
    let days = moment.as_f64();
    if moment.is_duration() || days < 1.0 {
        let sign = if days < 0.0 { "-" } else { "" };
        let text = clock((days.abs() * 86_400_000.0).round() as u64);
        return format!("{sign}{}", text.strip_suffix(".000").unwrap_or(&text));
    }
    let (year, month, day, hour, minute, second, millis) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (u64::from(hour) * 3600 + u64::from(minute) * 60 + u64::from(second)) * 1000 + u64::from(millis) {
        0 => date,
        millis => format!("{date} {}", clock(millis)),
    }
}
