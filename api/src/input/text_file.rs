//! A CSV file, a JSON file or a sheet, as a stream of blocks that are split on several threads.

use std::{collections::HashMap, sync::Arc};

use ripple_engine::Result;

use super::{
    columns::name_key,
    csv::{self, ChunkEnd, CsvLayout, FileEnd},
    json,
    options::{InputFormat, ReadOptions},
    plan::{ColumnContent, FileColumn, FileColumns, FileKind},
    text::{block::Block, survey::ColumnSurvey, window::TextWindow},
    unpacked::UnpackedFile,
    workbook,
    workers::Workers,
};
use crate::limits;

/// A text file whose layout is known.
pub struct TextFile {
    unpacked: UnpackedFile,
    /// `None` for JSON.
    layout: Option<CsvLayout>,
    file_kind: FileKind,
    options: Arc<ReadOptions>,
}

/// A piece of text with whole records, which one thread can split.
enum Chunk {
    Csv(csv::Chunk),
    Json(json::Chunk),
}

impl Chunk {
    fn bytes(&self) -> usize {
        match self {
            Self::Csv(chunk) => chunk.text.len(),
            Self::Json(chunk) => chunk.text.len(),
        }
    }
}

/// The result of the work on one block, with its number of rows and the end of its chunk.
pub struct Processed<R> {
    pub result: R,
    pub rows: usize,
    pub chunk_end: ChunkEnd,
}

impl TextFile {
    /// Finds the file's layout. `is_column` says whether the table has a column of a given name.
    pub fn open(
        unpacked: UnpackedFile,
        format: InputFormat,
        options: &Arc<ReadOptions>,
        is_column: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let (unpacked, sheet_width) = match format {
            InputFormat::Xlsx => {
                workbook::open_sheet(&unpacked, options.sheet.as_deref()).map(|(csv, width)| (csv, Some(width)))?
            }
            _ => (unpacked, None),
        };
        let mut window = TextWindow::open(&unpacked)?;
        if window.skip_while(char::is_whitespace)?.is_none() {
            let cause = "the file is empty; a table with no rows still needs its header, or `[]` in JSON";
            return Err(unpacked.file.error(cause));
        }
        if format == InputFormat::Json {
            if options.json_path.is_none() && !unpacked.is_json_lines() {
                json::check_wrapper(window, is_column)?;
            }
            return Ok(Self { unpacked, layout: None, file_kind: FileKind::Json, options: options.clone() });
        }
        drop(window);
        let layout = CsvLayout::detect(&unpacked, format, sheet_width, options)?;
        let file_kind = match sheet_width {
            Some(_) => FileKind::Sheet,
            None => FileKind::Csv(layout.delimiter().map_or(',', char::from)),
        };
        Ok(Self { unpacked, layout: Some(layout), file_kind, options: options.clone() })
    }

    /// The results of `work` on each of the first `max_chunks` blocks, in order.
    pub fn process<R, F>(
        self: &Arc<Self>,
        workers: &Workers,
        max_chunks: usize,
        work: F,
    ) -> Result<impl Iterator<Item = Result<Processed<R>>> + Send + use<R, F>>
    where
        R: Send + 'static,
        F: Fn(&Block) -> Result<R> + Send + Sync + 'static,
    {
        let this = self.clone();
        Ok(workers.map(self.chunks()?.take(max_chunks), Chunk::bytes, move |chunk| {
            let file = &this.unpacked.file;
            let (mut block, chunk_end) = match (chunk, &this.layout) {
                (Chunk::Csv(chunk), Some(layout)) => layout.split(file, chunk)?,
                (Chunk::Json(chunk), _) => (json::split(file, chunk)?, ChunkEnd::default()),
                (Chunk::Csv(_), None) => unreachable!("only a layout cuts CSV chunks"),
            };
            block.clean(&this.options);
            Ok(Processed { result: work(&block)?, rows: block.rows(), chunk_end })
        }))
    }

    /// Reads the file from its first row, chunk by chunk.
    fn chunks(self: &Arc<Self>) -> Result<Box<dyn Iterator<Item = Result<Chunk>> + Send>> {
        let mut window = TextWindow::open(&self.unpacked)?;
        if self.layout.is_none() {
            let path = self.options.json_path.clone().unwrap_or_default();
            let mut objects = json::Objects::new(window, path.0);
            let chunks = std::iter::from_fn(move || json::next_chunk(&mut objects).transpose());
            return Ok(Box::new(chunks.map(|chunk| chunk.map(Chunk::Json))));
        }
        let this = self.clone();
        let chunks = std::iter::from_fn(move || this.layout.as_ref()?.next_chunk(&mut window).transpose());
        Ok(Box::new(chunks.map(|chunk| chunk.map(Chunk::Csv))))
    }

    /// See [`FileEnd::finish`]. A JSON file needs no check.
    pub fn finish(&self, file_end: &FileEnd, is_all_text: bool) -> Result<usize> {
        self.layout.as_ref().map_or(Ok(0), |layout| file_end.finish(layout, &self.unpacked, is_all_text))
    }

    /// Surveys the first `max_chunks` chunks. Gives the number of rows too, if that reached the end of the file.
    pub fn survey(self: &Arc<Self>, workers: &Workers, max_chunks: usize) -> Result<(FileColumns, Option<u64>)> {
        let names = self.layout.iter().flat_map(|layout| layout.names.iter());
        let mut found = FileColumns {
            file: self.unpacked.file.clone(),
            file_kind: self.file_kind,
            quotes_everything: self.layout.as_ref().is_some_and(|layout| layout.quotes_everything),
            first_row: None,
            columns: names.map(|name| FileColumn::text(name, ColumnSurvey::default())).collect(),
        };
        let survey_block = |block: &Block| {
            let surveys: Vec<_> = (0..block.columns.len()).map(|column| ColumnSurvey::of(block, column)).collect();
            Ok((block.names.clone(), surveys, (block.rows() > 0).then(|| block.place(0))))
        };
        let mut keys = HashMap::new();
        let mut file_end = FileEnd::default();
        let mut rows = 0;
        let mut chunks = 0;
        for processed in self.process(workers, max_chunks, survey_block)? {
            let Processed { result: (names, surveys, first_row), rows: block_rows, chunk_end } = processed?;
            for (index, survey) in surveys.into_iter().enumerate() {
                let mut add_column = || {
                    found.columns.push(FileColumn::text(&names[index], ColumnSurvey::default()));
                    found.columns.len() - 1
                };
                let position = match self.layout {
                    Some(_) => index,
                    None => *keys.entry(name_key(&names[index])).or_insert_with(&mut add_column),
                };
                found.columns[position].merge(survey);
            }
            limits::check_columns(found.columns.len(), &found.file)?;
            found.first_row = found.first_row.or(first_row);
            rows += (file_end.advance(chunk_end, block_rows) + block_rows) as u64;
            chunks += 1;
        }
        if chunks == max_chunks {
            return Ok((found, None));
        }
        // The types are not known yet, so empty rows at the end are counted, though they may turn out to be padding.
        rows += self.finish(&file_end, true)? as u64;
        Ok((found, Some(rows)))
    }
}

impl FileColumns {
    /// The position among these columns of the one at `index` in `block`.
    pub fn position_of(&self, block: &Block, index: usize) -> Option<usize> {
        if self.file_kind != FileKind::Json {
            return Some(index);
        }
        let is_key = |column: &FileColumn| matches!(column.content, ColumnContent::Text(_));
        let name = &block.names[index];
        // Objects seldom change the order of their keys.
        if self.columns.get(index).is_some_and(|column| is_key(column) && column.header == *name) {
            return Some(index);
        }
        let wanted = name_key(name);
        self.columns.iter().position(|column| is_key(column) && name_key(&column.header) == wanted)
    }
}
