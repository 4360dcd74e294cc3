//! Standard output for results, and standard error for progress, warnings and failures.

use std::{
    convert::Infallible,
    io::{self, IsTerminal, Write},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use ripple_engine::{Error, Result, internal::blocking};

use super::{CommandResult, EarlyExit};
use crate::{
    credentials::hide_in_message,
    observer::Observer,
    output::{table::TableSize, text::printable, write_error},
};

/// Work that ends sooner than this shows no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);
/// How many rows of a result a terminal shows by default.
const ROWS_ON_A_TERMINAL: usize = 40;

fn colour_is_off() -> bool {
    std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) || is_dumb()
}

/// Whether `TERM=dumb` says that the terminal has no colours and cannot redraw a line.
fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Prints results and messages, and draws the progress bar between them.
#[derive(Debug)]
pub struct Console {
    bar: ProgressBar,
    /// Whether there is work under way to show.
    busy: AtomicBool,
}

impl Console {
    pub fn new() -> Self {
        Self { bar: ProgressBar::hidden(), busy: AtomicBool::new(false) }
    }

    /// Prints a result and ends its line. Control characters are written as escapes.
    pub fn print(&self, text: &str) -> CommandResult {
        self.write(format!("{}\n", printable(text, &['\n'])).as_bytes())
    }

    /// Writes data as it is, except to a terminal.
    pub fn write(&self, bytes: &[u8]) -> CommandResult {
        if bytes.is_empty() {
            return Ok(());
        }
        self.end_progress();
        let mut out = io::stdout().lock();
        let written = match out.is_terminal() {
            true => out.write_all(printable(&String::from_utf8_lossy(bytes), &['\n', '\t']).as_bytes()),
            false => out.write_all(bytes),
        };
        written.and_then(|()| out.flush()).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => EarlyExit::PipeClosed,
            _ => write_error(Path::new("standard output"), &error).into(),
        })
    }

    /// The largest table to print: a screenful on a terminal, and otherwise no limit.
    pub fn max_size(&self) -> TableSize {
        let width = terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0);
        TableSize { rows: width.map(|_| ROWS_ON_A_TERMINAL), width }
    }

    pub fn error(&self, error: &Error) {
        self.end_progress();
        self.print_labelled(&format!("error[{}]", error.kind()), AnsiColor::Red, &error.to_string());
    }

    pub fn note(&self, message: &str) {
        self.print_labelled("note", AnsiColor::Cyan, message);
    }

    /// Whether there is a terminal on which to ask a question.
    pub fn can_ask() -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Asks a yes-or-no question on the terminal. With no terminal there is nobody to ask, and the answer is yes.
    pub async fn confirm(&self, question: &str) -> Result<bool> {
        if !Self::can_ask() {
            return Ok(true);
        }
        self.end_progress();
        _ = write!(io::stderr(), "{question} [y/N] ");
        // Another thread waits for the answer, because this one must stay free to notice Ctrl-C.
        let answer = blocking(|| Ok(io::stdin().lines().next().and_then(Result::ok).unwrap_or_default())).await?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }

    /// Writes `label: message` to standard error, with credentials hidden.
    fn print_labelled(&self, label: &str, colour: AnsiColor, message: &str) {
        let style =
            if io::stderr().is_terminal() && !colour_is_off() { colour.on_default().bold() } else { Style::new() };
        let message = hide_in_message(message);
        // If standard error is closed, there is no place to report that.
        _ = self.bar.suspend(|| writeln!(io::stderr(), "{style}{label}{style:#}: {}", printable(&message, &['\n'])));
    }

    /// Draws the progress of long work, on a terminal only.
    pub async fn animate(&self) -> Infallible {
        if !io::stderr().is_terminal() || is_dumb() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(PROGRESS_DELAY / 3).await;
            if self.busy.load(Ordering::Relaxed) && self.bar.elapsed() > PROGRESS_DELAY {
                if self.bar.is_hidden() {
                    self.bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                let template = match self.bar.length() {
                    Some(_) => "{spinner} {msg} [{bar:30}] {human_pos}/{human_len} {elapsed}",
                    None if self.bar.position() > 0 => "{spinner} {msg}, {human_pos} rows {elapsed}",
                    None => "{spinner} {msg} {elapsed}",
                };
                let style = ProgressStyle::with_template(template).expect("the templates above are valid");
                self.bar.set_style(style.progress_chars("=> "));
                self.bar.tick();
            }
        }
    }

    /// Sets the number of rows that the current task has handled.
    pub fn advance(&self, rows: u64) {
        self.bar.set_position(rows);
    }

    /// Removes the progress bar.
    pub fn end_progress(&self) {
        self.busy.store(false, Ordering::Relaxed);
        if !self.bar.is_hidden() {
            self.bar.finish_and_clear();
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
        }
    }
}

impl Observer for Console {
    fn warn(&self, message: &str) {
        self.print_labelled("warning", AnsiColor::Yellow, message);
    }

    fn start(&self, task: &str, rows: Option<u64>) {
        if !self.busy.swap(true, Ordering::Relaxed) {
            self.bar.reset();
        }
        self.bar.set_message(printable(task, &[]).into_owned());
        match rows {
            Some(rows) => self.bar.set_length(rows),
            None => self.bar.unset_length(),
        }
        self.advance(0);
    }
}
