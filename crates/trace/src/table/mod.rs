//! The one reader of CSV tables: finds the header, then yields rows with their line numbers.

mod row;

use std::io::{BufRead, Read};

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use self::row::{LineCounter, MAX_COLUMNS, MAX_ROW_BYTES, Row, read_line, too_long};
use crate::error::excerpt;
use crate::input::Input;
use crate::{Error, cell};

const SEPARATORS: [u8; 4] = *b",;\t|";
const MAX_LINES_BEFORE_HEADER: u64 = 100;
/// Twice the rows of a spreadsheet, which may save all its empty ones.
const MAX_EMPTY_LINES: u64 = 1 << 21;
const MAX_PADDING_BYTES: u64 = 1 << 30;

/// The columns of a format, of which the first `required` must be present.
#[derive(PartialEq)]
pub(crate) struct Layout {
    pub(crate) columns: &'static [&'static str],
    pub(crate) required: usize,
}

pub(crate) struct Table<'a> {
    input: Input<'a>,
    parser: Reader,
    separator: u8,
    pub(crate) layout: &'static Layout,
    /// Where each of the layout's columns is in a row.
    positions: Vec<Option<usize>>,
    width: usize,
    row: Row,
    row_line: u64,
    lines: LineCounter,
}

impl<'a> Table<'a> {
    /// Reads up to the first line that has the required columns of one of `layouts`.
    pub(crate) fn open(mut input: Input<'a>, layouts: &[&'static Layout]) -> Result<Self, Error> {
        let mut row = Row {
            bytes: vec![0; MAX_ROW_BYTES],
            ends: vec![0; MAX_COLUMNS],
            len: 0,
        };
        let mut lines = LineCounter::default();
        let mut closest = (0, "the file has only empty lines".to_owned());
        while lines.ended < MAX_LINES_BEFORE_HEADER && !input.fill_buf()?.is_empty() {
            let number = lines.ended + 1;
            let line = read_line(&mut input, &mut lines).map_err(|error| error.at_line(number))?;
            if closest.0 == 0 && !line.trim_ascii().is_empty() {
                closest = (1, format!("line {number} is {}", excerpt(&line)));
            }
            for separator in SEPARATORS {
                row.split(&line, separator);
                for &layout in layouts {
                    let positions: Vec<_> = layout
                        .columns
                        .iter()
                        .map(|column| row.find(column).next())
                        .collect();
                    let required = &positions[..layout.required];
                    if let Some(missing) = required.iter().position(Option::is_none) {
                        let found = required.iter().flatten().count();
                        if found > closest.0 {
                            closest = (
                                found,
                                format!(
                                    "line {number} has no `{}` column",
                                    layout.columns[missing]
                                ),
                            );
                        }
                    } else if let Some(column) = layout
                        .columns
                        .iter()
                        .find(|column| row.find(column).count() > 1)
                    {
                        return Err(Error::new(format!("the header has two `{column}` columns"))
                            .at_line(number));
                    } else {
                        let parser = ReaderBuilder::new().delimiter(separator).build();
                        return Ok(Self {
                            input,
                            parser,
                            separator,
                            layout,
                            positions,
                            width: row.len,
                            row,
                            row_line: number,
                            lines,
                        });
                    }
                }
            }
        }
        let headers: Vec<_> = layouts
            .iter()
            .map(|layout| layout.columns[..layout.required].join(","))
            .collect();
        Err(Error::new(format!(
            "found no header `{}`: {}",
            headers.join("` or `"),
            closest.1
        )))
    }

    /// Calls `read` on each row that is not empty, and names the line in any error.
    pub(crate) fn for_each_row(
        mut self,
        mut read: impl FnMut(&Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut read_all = |table: &mut Self| {
            let mut last_full_line = table.row_line;
            while table.next_row(last_full_line)? {
                if table.row.is_empty_from(0) || table.repeats_header() || table.is_code_fence() {
                    continue;
                }
                if !table.row.is_empty_from(table.width) {
                    let (cells, width) = (table.row.len, table.width);
                    return Err(Error::new(format!(
                        "the row has {cells} cells, but the header has {width}"
                    )));
                }
                read(table)?;
                last_full_line = table.lines.ended;
            }
            Ok(())
        };
        read_all(&mut self).map_err(|error| error.at_line(self.row_line))
    }

    pub(crate) fn line(&self) -> u64 {
        self.row_line
    }

    /// The trimmed cell in the layout's `column`; empty if the file or the row lacks it.
    pub(crate) fn bytes(&self, column: usize) -> &[u8] {
        self.untrimmed(column).trim_ascii()
    }

    pub(crate) fn text(&self, column: usize) -> Result<Option<&str>, Error> {
        match self.untrimmed(column) {
            [] => Ok(None),
            bytes => match str::from_utf8(bytes) {
                Ok(text) => Ok(Some(cell::text(text)).filter(|text| !text.is_empty())),
                Err(_) => Err(self.bad_cell(column, "is not UTF-8; save the file as CSV in UTF-8")),
            },
        }
    }

    pub(crate) fn required_text(&self, column: usize) -> Result<&str, Error> {
        self.text(column)?
            .ok_or_else(|| Error::new(format!("`{}` is missing", self.layout.columns[column])))
    }

    pub(crate) fn number(&self, column: usize) -> Result<u64, Error> {
        match cell::plain_number(self.bytes(column)) {
            Some(number) => Ok(number),
            None => cell::whole_number(self.required_text(column)?, self.separator)
                .map_err(|cause| self.bad_cell(column, cause)),
        }
    }

    pub(crate) fn bad_cell(&self, column: usize, cause: &str) -> Error {
        Error::new(format!(
            "{} {} {cause}",
            self.layout.columns[column],
            excerpt(self.bytes(column))
        ))
    }

    fn untrimmed(&self, column: usize) -> &[u8] {
        self.positions[column].map_or(&[], |position| self.row.cell(position))
    }

    /// A table that was copied from a chat or an issue ends with one.
    fn is_code_fence(&self) -> bool {
        self.row.is_empty_from(1) && self.row.cell(0).trim_ascii() == b"```"
    }

    fn repeats_header(&self) -> bool {
        (0..self.layout.required).all(|column| {
            self.bytes(column)
                .eq_ignore_ascii_case(self.layout.columns[column].as_bytes())
        })
    }

    fn next_row(&mut self, last_full_line: u64) -> Result<bool, Error> {
        let (mut filled, mut started) = (0, false);
        self.row.len = 0;
        loop {
            let chunk = self.input.fill_buf()?;
            if !started {
                self.row_line = self.lines.ended + 1;
                if self.row_line - last_full_line > MAX_EMPTY_LINES {
                    return Err(Error::new(format!(
                        "more than {MAX_EMPTY_LINES} empty lines in a row"
                    )));
                }
                match chunk.first() {
                    None => return Ok(false),
                    Some(&byte @ (b'\r' | b'\n')) => {
                        self.lines.count(&[byte]);
                        self.input.consume(1);
                        continue;
                    }
                    Some(_) => started = true,
                }
            }
            // A last row needs no line end, but one that stays open after it is in quotes.
            let at_end = chunk.is_empty();
            let chunk = if at_end { b"\n" } else { chunk };
            let (result, read, written, ended) = self.parser.read_record(
                chunk,
                &mut self.row.bytes[filled..],
                &mut self.row.ends[self.row.len..],
            );
            if let Some(nul) = chunk[..read].iter().position(|&byte| byte == 0) {
                self.input.consume(nul);
                return self.skip_padding().map(|()| false);
            }
            self.lines.count(&chunk[..read]);
            self.input.consume(read);
            filled += written;
            self.row.len += ended;
            let cause = match result {
                ReadRecordResult::Record
                    if at_end
                        && self.row.len < self.width
                        && !self.row.is_empty_from(0)
                        && !self.is_code_fence() =>
                {
                    format!(
                        "the file is truncated: its last row has {} of {} cells and no line end",
                        self.row.len, self.width
                    )
                }
                ReadRecordResult::Record => return Ok(true),
                ReadRecordResult::OutputFull => too_long(),
                ReadRecordResult::OutputEndsFull => {
                    format!("the row has more than {MAX_COLUMNS} cells")
                }
                _ if at_end => "a quote is never closed; the file may be truncated".to_owned(),
                _ => continue,
            };
            return Err(Error::new(cause));
        }
    }

    /// A recorder that was killed leaves NUL bytes up to the end of its file.
    fn skip_padding(&mut self) -> Result<(), Error> {
        static ZEROS: [u8; 4096] = [0; 4096];
        let mut padding = self.input.by_ref().take(MAX_PADDING_BYTES + 1);
        while let chunk @ [_, ..] = padding.fill_buf()? {
            let len = chunk.len().min(ZEROS.len());
            if chunk[..len] != ZEROS[..len] {
                return Err(Error::new("the file is damaged: data follows a NUL byte"));
            }
            padding.consume(len);
        }
        match padding.limit() {
            0 => Err(Error::new(format!(
                "more than {} GiB of NUL padding",
                MAX_PADDING_BYTES >> 30
            ))),
            _ => Ok(()),
        }
    }
}
