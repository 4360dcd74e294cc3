//! Shows the engine's `tracing` events on standard error.

use std::{io, sync::Arc};

use tracing::{Level, Metadata};
use tracing_subscriber::{
    filter::Targets,
    fmt::{self, MakeWriter},
    prelude::*,
};

use super::console::Console;
use crate::observer::Observer;

/// Shows Ripple's warnings on `console`. A `verbosity` of 1 adds each step of a run, and 2 adds details.
pub fn show_events(console: Arc<Console>, verbosity: u8) {
    let targets = match verbosity {
        0 => Targets::new().with_target("ripple_", Level::WARN),
        // `object_store` reports the requests that it repeats.
        1 => Targets::new().with_targets([("ripple_", Level::INFO), ("object_store", Level::INFO)]),
        _ => Targets::new().with_targets([("ripple_", Level::DEBUG), ("object_store", Level::INFO)]),
    };
    let lines =
        fmt::layer().with_ansi(false).without_time().with_level(false).with_target(false).with_writer(Events(console));
    // A program that has set up `tracing` itself keeps its own subscriber.
    _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(targets));
}

/// Sends each event to the console, which labels it and hides credentials.
struct Events(Arc<Console>);

/// Writes one event.
struct EventWriter<'a> {
    console: &'a Console,
    is_warning: bool,
}

impl<'a> MakeWriter<'a> for Events {
    type Writer = EventWriter<'a>;

    fn make_writer(&'a self) -> Self::Writer {
        EventWriter { console: &self.0, is_warning: true }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Self::Writer {
        EventWriter { console: &self.0, is_warning: *event.level() <= Level::WARN }
    }
}

impl io::Write for EventWriter<'_> {
    /// The formatter gives each event whole, in one call.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event);
        if self.is_warning {
            self.console.warn(line.trim())
        } else {
            self.console.note(line.trim())
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
