//! Records the metric values of all sources, lets one origin count for each metric, and computes
//! the final values.

use indexmap::IndexMap;
use muster_proto::plan::Aggregate;
use muster_proto::receipt::Metric;
use muster_proto::series::Sample;
use muster_proto::{Timestamp, limits};

use super::rungs::Rungs;
use super::series_file::{self, SeriesFile};
use super::track::{Origin, Source, Track};
use super::{EarlierSeries, Settings, is_metric_name};
use crate::keeper::Ended;

/// A loop repeats its mistakes, so only the first few warnings are kept.
const WARNINGS: usize = 3;

/// What one group of sources has used of a unit's limits.
#[derive(Default)]
struct QuotaUse {
    names: usize,
    series_bytes: u64,
}

/// Collects the metrics of one command, and writes their series.
pub struct Recorder {
    tracks: IndexMap<String, Track>,
    series: SeriesFile,
    pub rungs: Rungs,
    summary: std::collections::BTreeMap<String, Aggregate>,
    /// The metrics for which the plan has a pattern.
    patterned: Vec<String>,
    is_sweep: bool,
    secrets: Vec<String>,
    /// What printed metrics have used of the limits. Captured metrics are counted apart, so that a
    /// busy tracker cannot crowd out what the script prints.
    printed: QuotaUse,
    captured: QuotaUse,
    warnings: Vec<String>,
}

impl Recorder {
    /// Returns a recorder that begins with the curves of the earlier attempts, if there are any.
    pub fn new(settings: &Settings, secrets: &[String]) -> Recorder {
        let mut recorder = Recorder {
            tracks: IndexMap::new(),
            series: SeriesFile::new(settings.series.clone()),
            rungs: Rungs::new(settings.rungs.clone()),
            summary: settings.summary.clone(),
            patterned: settings
                .patterns
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            is_sweep: settings.is_sweep,
            secrets: secrets.to_vec(),
            printed: QuotaUse::default(),
            captured: QuotaUse::default(),
            warnings: Vec::new(),
        };
        if let Some(earlier) = &settings.earlier {
            recorder.inherit(earlier);
        }
        recorder
    }

    fn inherit(&mut self, earlier: &EarlierSeries) {
        let curves = match series_file::read_earlier(earlier) {
            Ok(curves) => curves,
            Err(error) => {
                return self.warn(format!(
                    "the curves of earlier attempts cannot be read: {error}"
                ));
            }
        };
        for (name, curve) in curves {
            for &sample in &curve {
                self.captured.series_bytes += self.series.append(&name, sample, None);
            }
            self.tracks
                .insert(name, Track::continuing(curve, earlier.is_resumed));
        }
        self.series.needs_compacting = !earlier.is_resumed;
    }

    /// Adds a warning to the attempt's receipt, unless that has it already or has too many.
    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn quota_use(&mut self, source: Source) -> &mut QuotaUse {
        if source == Source::Line {
            &mut self.printed
        } else {
            &mut self.captured
        }
    }

    /// The position of a metric's track, unless the metric cannot be kept.
    fn find_or_add_track(&mut self, source: Source, name: &str) -> Option<usize> {
        if let Some((position, _, track)) = self.tracks.get_full(name)
            && (source != Source::Line || track.is_printed())
        {
            return Some(position);
        }
        // Lines have their secrets masked before they are read. Other sources do not.
        if source != Source::Line && self.secrets.iter().any(|secret| name.contains(secret)) {
            return None;
        }
        let usage = self.quota_use(source);
        if !is_metric_name(name) || usage.names >= limits::METRICS {
            let limits = format!(
                "{} metrics with names of up to {} bytes",
                limits::METRICS,
                limits::METRIC_NAME_BYTES
            );
            self.warn(format!(
                "the metric {name:.60} was not kept: a unit may report {limits}"
            ));
            return None;
        }
        usage.names += 1;
        let entry = self.tracks.entry(name.to_owned());
        let position = entry.index();
        entry.or_default();
        Some(position)
    }

    /// Adds a point to a metric's curve. With no `step`, the reports are counted.
    pub fn point(&mut self, mut origin: Origin, name: &str, value: Metric, step: Option<u64>) {
        let counts_calls = self.is_sweep && origin.source > Source::DecoratedLine;
        if self.is_sweep && origin.source == Source::Wandb {
            origin.source = Source::Line;
        }
        let Some(position) = self.find_or_add_track(origin.source, name) else {
            return;
        };
        let track = &mut self.tracks[position];
        if track.origin.is_some_and(|counting| counting < origin) {
            return;
        }
        let is_first = track.origin != Some(origin);
        if is_first {
            track.reports = 0;
        }
        // A framework logs `epoch` with its training metrics, and again with an evaluation at the same step.
        let newest = std::mem::replace(&mut track.newest, step.map(|step| (step, value)));
        if !is_first
            && origin.source > Source::DecoratedLine
            && newest.is_some()
            && newest == track.newest
        {
            return;
        }
        let at_ms = step.is_none().then(|| Timestamp::now().as_millisecond());
        let sample = Sample {
            step: step.unwrap_or_else(|| track.next_implicit_step()),
            value,
            at_ms,
        };
        let replaces_from = if is_first {
            self.begin_curve(position, sample.step)
        } else {
            None
        };
        self.tracks[position].add(origin, value);
        // Where the plan has a pattern, its lines will come and take the metric over.
        let is_provisional = origin.source != Source::Line
            && self.patterned.iter().any(|patterned| patterned == name);
        if self.rungs.is_for(name) && !is_provisional {
            self.pass_rungs(position, sample, counts_calls);
        }
        if replaces_from.is_some() || self.has_room(origin.source, self.tracks[position].reports) {
            let bytes = self.series.append(name, sample, replaces_from);
            self.quota_use(origin.source).series_bytes += bytes;
        }
    }

    /// Prepares for an origin's first point. Returns the step from which that point replaces the series.
    fn begin_curve(&mut self, position: usize, first_step: u64) -> Option<u64> {
        let (name, track) = self.tracks.get_index_mut(position)?;
        let has_points = track.origin.is_some() || track.earlier_before(u64::MAX).next().is_some();
        track.rewind_to(first_step);
        if track.origin.is_none() {
            return has_points.then_some(first_step);
        }
        // A lesser origin has written points at steps of its own, so the whole curve is written anew.
        let mut replaces_from = Some(0);
        for &sample in track.earlier_before(first_step) {
            self.series.append(name, sample, replaces_from.take());
        }
        replaces_from
    }

    /// Notes the rungs that a new point reaches. With `counts_calls`, a rung is a number of
    /// reports, not a step.
    fn pass_rungs(&mut self, position: usize, sample: Sample, counts_calls: bool) {
        let track = &self.tracks[position];
        if track.reports == 1 {
            self.rungs.start_again();
            for (calls, earlier) in (1..).zip(track.earlier_before(sample.step)) {
                let step = if counts_calls { calls } else { earlier.step };
                self.rungs.pass(step, earlier.value);
            }
        }
        let step = if counts_calls {
            track.length
        } else {
            sample.step
        };
        self.rungs.pass(step, sample.value);
        if track.reports == 1 && track.origin != Some(Origin::LINE) {
            self.rungs.hold();
        } else {
            self.rungs.release();
        }
    }

    /// Whether a metric's report with this number is written to the series.
    fn has_room(&mut self, source: Source, number: u64) -> bool {
        let used = self.quota_use(source).series_bytes;
        if used > limits::SERIES_BYTES {
            self.warn(
                "the series of its metrics was cut at 64 MiB; their last values still count"
                    .to_owned(),
            );
            return false;
        }
        // A long training logs more than fits. From half the limit on, its curves get ever sparser.
        let halvings = (used * 32 / limits::SERIES_BYTES).saturating_sub(15);
        number == 1 || number.is_multiple_of(1 << halvings)
    }

    /// Sets a metric's final value, and leaves its curve as it is.
    pub fn result(&mut self, origin: Origin, name: &str, value: Metric) {
        if let Some(position) = self.find_or_add_track(origin.source, name) {
            self.tracks[position].set_final_value(origin, value);
        }
    }

    /// Adds a metric such as `acc.max` beside `acc`.
    pub fn add_summary(&mut self, name: &str, aggregate: Aggregate) {
        if let Some(track) = self
            .tracks
            .get_mut(name)
            .filter(|track| !track.extra_summaries.contains(&aggregate))
        {
            track.extra_summaries.push(aggregate);
        }
    }

    /// Writes the buffered points to the series file.
    pub fn flush(&mut self) {
        self.series.flush();
    }

    /// Closes the series, and puts the final values and the warnings into `ended`.
    pub fn finish(self, ended: &mut Ended) {
        for (name, track) in &self.tracks {
            let results = if track.is_printed() {
                &mut ended.metrics
            } else {
                &mut ended.captured
            };
            let aggregate = self.summary.get(name).copied().unwrap_or(Aggregate::Last);
            if let Some(value) = track.value(aggregate) {
                results.insert(name.clone(), value);
            }
            for &aggregate in &track.extra_summaries {
                let name = format!("{name}.{}", suffix(aggregate));
                if let Some(value) = track
                    .value(aggregate)
                    .filter(|_| !self.tracks.contains_key(&name))
                {
                    ended.captured.insert(name, value);
                }
            }
        }
        match self
            .series
            .finish(|name| self.tracks.get(name).is_some_and(Track::has_curve))
        {
            Ok(has_series) => ended.has_series = has_series,
            Err(error) => {
                ended
                    .fault
                    .get_or_insert(format!("its metrics cannot be written: {error}"));
            }
        }
        ended.warnings.extend(self.warnings);
    }
}

fn suffix(aggregate: Aggregate) -> &'static str {
    match aggregate {
        Aggregate::Last => "last",
        Aggregate::Min => "min",
        Aggregate::Max => "max",
        Aggregate::Mean => "mean",
    }
}
