//! The display that a terminal shows during a wait: a bar with the time left, and below it the running units' newest
//! metrics. It is drawn on standard error, and only if that is a terminal.

use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use muster_client::Client;
use muster_proto::api::JobStatus;
use muster_proto::{JobId, Refusal};

use super::running;

/// How often the metrics are fetched, which costs the coordinator more than a status does.
const METRICS_INTERVAL: Duration = Duration::from_secs(1);

/// The display. Dropping it clears it from the screen.
pub struct Bar {
    screen: MultiProgress,
    units: ProgressBar,
    /// Each is one line of text, which is cut at the terminal's width.
    lines: Vec<ProgressBar>,
    metrics_due: Instant,
}

impl Bar {
    pub fn new(job: JobId) -> Bar {
        let screen = MultiProgress::new();
        let units = add_line(
            &screen,
            "{prefix} {bar:20} {pos}/{len}  {elapsed}  {wide_msg}",
        );
        units.set_prefix(job.to_string());
        Bar {
            screen,
            units,
            lines: Vec::new(),
            metrics_due: Instant::now(),
        }
    }

    /// Takes the display off the screen while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.screen.suspend(print)
    }

    /// Draws the job as it now stands.
    pub fn update(&mut self, client: &Client, status: &JobStatus) -> Result<(), Refusal> {
        if self.screen.is_hidden() {
            return Ok(());
        }
        let counts = status.counts;
        self.units.set_length(counts.total().into());
        self.units
            .set_position((counts.total() - counts.pending - counts.running).into());
        self.units.set_message(match status.time_left {
            Some(time_left) => format!("{time_left}; {counts}"),
            None => counts.to_string(),
        });
        if self.metrics_due <= Instant::now() {
            self.show_lines(running::lines(status, &running::fetch(client, status)?));
            self.metrics_due = Instant::now() + METRICS_INTERVAL;
        }
        Ok(())
    }

    fn show_lines(&mut self, texts: Vec<String>) {
        self.lines
            .resize_with(texts.len(), || add_line(&self.screen, "{wide_msg}"));
        for (line, text) in self.lines.iter().zip(texts) {
            line.set_message(text);
        }
    }
}

fn add_line(screen: &MultiProgress, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    screen.add(
        ProgressBar::no_length()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear),
    )
}
