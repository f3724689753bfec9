//! Writes the points of an attempt's metrics to its series file. It also reads an earlier attempt's series, so that
//! a resumed attempt can continue its curves.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use muster_proto::files::to_json;
use muster_proto::receipt::Point;
use muster_proto::series::{self, Curves, Sample};

use super::EarlierSeries;

/// A report this soon after a checkpoint belongs to it. The keeper reads a line a little after it was printed.
const SAME_MOMENT_MS: i64 = 100;

/// The file to which metric points are appended, each as a line of JSON.
pub struct SeriesFile {
    path: PathBuf,
    /// Made with the first point.
    writer: Option<BufWriter<File>>,
    /// It holds points that no longer count.
    pub needs_compacting: bool,
    fault: Option<io::Error>,
}

impl SeriesFile {
    /// Returns a series that will be written to `path`.
    pub fn new(path: PathBuf) -> SeriesFile {
        SeriesFile {
            path,
            writer: None,
            needs_compacting: false,
            fault: None,
        }
    }

    /// Appends a point, and returns the bytes that it took.
    pub fn append(&mut self, name: &str, sample: Sample, replaces_from: Option<u64>) -> u64 {
        let Sample { step, value, at_ms } = sample;
        let mut line = to_json(&Point {
            name: name.into(),
            step,
            value,
            at_ms,
            replaces_from,
        });
        line.push(b'\n');
        self.needs_compacting |= replaces_from.is_some();
        if let Err(error) = self.write(&line) {
            self.fault.get_or_insert(error);
        }
        line.len() as u64
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(BufWriter::new(File::create(&self.path)?)),
        };
        writer.write_all(line)
    }

    /// Writes the buffered points. An error is kept for [`SeriesFile::finish`].
    pub fn flush(&mut self) {
        if let Some(Err(error)) = self.writer.as_mut().map(Write::flush) {
            self.fault.get_or_insert(error);
        }
    }

    /// Returns whether any point was written.
    fn close(&mut self) -> io::Result<bool> {
        self.flush();
        match self.fault.take() {
            Some(error) => Err(error),
            None => Ok(self.writer.take().is_some()),
        }
    }

    /// Leaves only the points that count, of the metrics that `is_wanted`. Returns whether there is a file.
    pub fn finish(mut self, is_wanted: impl Fn(&str) -> bool) -> io::Result<bool> {
        let has_points = self.close()?;
        if !has_points || !self.needs_compacting {
            return Ok(has_points);
        }
        let curves = series::read(File::open(&self.path)?)?;
        // The worker may still be reading the old file, to send it to the pool or to save a checkpoint.
        let draft = self.path.with_extension("compact");
        let mut compact = SeriesFile::new(draft.clone());
        for (name, curve) in curves.iter().filter(|(name, _)| is_wanted(name)) {
            for &sample in curve {
                compact.append(name, sample, None);
            }
        }
        let has_points = compact.close()?;
        if has_points {
            std::fs::rename(draft, &self.path)?;
        }
        Ok(has_points)
    }
}

/// The curves of an earlier attempt, as far as its checkpoint reaches.
pub fn read_earlier(earlier: &EarlierSeries) -> io::Result<Curves> {
    let mut curves = series::read(File::open(&earlier.series)?)?;
    for curve in curves.values_mut() {
        if let Some(saved_at_ms) = earlier.saved_at_ms {
            curve.truncate(reported_by(curve, saved_at_ms));
        }
        // Those times are of another worker's clock, and these points now lie before any later checkpoint.
        for sample in curve {
            sample.at_ms = None;
        }
    }
    Ok(curves)
}

/// How many points of a curve the training had reached when it saved its checkpoint. The resumed script
/// reports the others again. Points that have steps of their own need no such guess, and have no time.
fn reported_by(curve: &[Sample], saved_at_ms: i64) -> usize {
    let is_later = |sample: &Sample| {
        sample
            .at_ms
            .is_some_and(|at_ms| at_ms > saved_at_ms + SAME_MOMENT_MS)
    };
    let Some(first_later) = curve.iter().position(is_later) else {
        return curve.len();
    };
    // A script that saves first reports that epoch much sooner after the save than an epoch takes.
    let time_of = |position: Option<usize>| curve.get(position?)?.at_ms;
    let at_ms = time_of(Some(first_later)).unwrap_or_default();
    let neighbour = time_of(first_later.checked_sub(1)).or(time_of(Some(first_later + 1)));
    let is_of_saved_epoch =
        neighbour.is_some_and(|other| (at_ms - saved_at_ms) * 10 < (at_ms - other).abs());
    first_later + usize::from(is_of_saved_epoch)
}

#[cfg(test)]
mod tests {
    use muster_proto::receipt::Metric;

    use super::*;

    #[test]
    fn counted_reports_are_kept_up_to_the_checkpoint() {
        let at = |minutes: i64| Sample {
            step: 0,
            value: Metric(0.0),
            at_ms: Some(minutes * 60_000),
        };
        let epochs = [at(1), at(2), at(3), at(4)];
        assert_eq!(
            reported_by(&epochs, 120_000 + 5_000),
            2,
            "it reports, then saves"
        );
        assert_eq!(
            reported_by(&epochs, 120_000 - 2_000),
            2,
            "it saves, then reports"
        );
        assert_eq!(
            reported_by(&epochs, 60_000 - 2_000),
            1,
            "it saves the first epoch, then reports"
        );
        assert_eq!(reported_by(&epochs, 150_000), 2, "it saves within an epoch");
        assert_eq!(reported_by(&epochs, 240_000), 4);
    }
}
