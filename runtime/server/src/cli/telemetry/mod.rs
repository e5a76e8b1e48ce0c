//! What a process tells its operator: logs, traces and metrics.

pub(super) mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
pub(super) mod trace;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::panic::PanicHookInfo;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{ParseError, Targets};
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use super::terminal::printable;

#[derive(Args)]
#[command(next_help_heading = "Logs and traces")]
pub(super) struct TelemetrySettings {
    /// What to log: a level, or levels by module, as in `warn,anabranch_core=debug`
    #[arg(long, value_name = "FILTER", default_value = "info", value_parser = log_filter)]
    log: Targets,

    /// How each line of the log is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// Exports spans to this OTLP/HTTP collector. It needs a build with the feature `otlp`
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn log_filter(text: &str) -> Result<Targets, String> {
    // `Targets` reads a bare word that is no level as a module, so a mistyped level would silence the log.
    for level in text.split(',').filter(|directive| !directive.contains('=')) {
        level.parse::<LevelFilter>().map_err(|error| error.to_string())?;
    }
    text.parse().map_err(|error: ParseError| error.to_string())
}

/// Dropping it exports the spans that are left.
pub(super) struct Telemetry {
    #[cfg(feature = "otlp")]
    _exporter: Option<otlp::Exporter>,
}

impl Telemetry {
    #[cfg_attr(not(feature = "otlp"), expect(unused_variables, reason = "only spans name the program"))]
    pub(super) fn start(program: &str, settings: &TelemetrySettings) -> anyhow::Result<Self> {
        let lines = tracing_subscriber::fmt::layer().with_writer(|| LogLine).with_ansi(false);
        let lines = match settings.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
        };
        let subscriber = tracing_subscriber::registry().with(lines.with_filter(settings.log.clone()));

        let endpoint = settings.otlp_endpoint.as_deref();
        #[cfg(not(feature = "otlp"))]
        anyhow::ensure!(endpoint.is_none(), "--otlp-endpoint needs a build with the cargo feature `otlp`");
        #[cfg(feature = "otlp")]
        let exporter = endpoint.map(|endpoint| otlp::Exporter::new(program, endpoint)).transpose()?;
        #[cfg(feature = "otlp")]
        let subscriber = subscriber.with(exporter.as_ref().map(otlp::Exporter::layer));

        // This fails only if the user's `main` has set a subscriber, which then stays.
        if subscriber.try_init().is_ok() {
            std::panic::set_hook(Box::new(log_panic));
        }
        Ok(Self {
            #[cfg(feature = "otlp")]
            _exporter: exporter,
        })
    }
}

/// For a command that keeps no log: what functions in Python print still goes to stderr.
pub(super) fn show_prints() {
    let message_alone = debug_fn(
        |line, field, value| if field.name() == "message" { write!(line, "{value:?}") } else { Ok(()) },
    );
    let lines =
        tracing_subscriber::fmt::layer().with_writer(|| LogLine).with_ansi(false).fmt_fields(message_alone);
    let lines = lines.without_time().with_level(false).with_target(false);
    let prints = Targets::new().with_target("anabranch_python::print", LevelFilter::INFO);
    let _ = tracing_subscriber::registry().with(lines.with_filter(prints)).try_init();
}

/// A handler's panic can quote a caller's text, which the default hook would write as it is.
fn log_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
    tracing::error!(backtrace = backtrace.map(tracing::field::display), "{panic}");
}

/// Stderr, for a subscriber that writes each event in one piece. Whatever an event holds, it makes one line.
struct LogLine;

impl Write for LogLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = printable(&String::from_utf8_lossy(event.trim_ascii_end())) + "\n";
        io::stderr().write_all(line.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
