//! Prepares the files for a blind reviewer: the idea, and the plan, code and results of the newest
//! run.
//!
//! A planner or a coder may have copied an analyst's or a critic's words into those files, so such
//! words are redacted. A phrase of one or two words is left in code and results, where it may be
//! the name of what the critic asked for.

use muster_proto::files::{File, Tree};
use muster_proto::limits;
use muster_proto::role::Task;
use muster_proto::study::SUMMARY;
use regex::Regex;

use super::Result;
use super::move_builder::MoveBuilder;
use super::role_inputs::files_visible_to;

const REMOVED: &str = "[removed]";
/// A pattern for the lines of `state.md`, `critic.md` and `blind_review.md`, wherever they were
/// copied.
const REPORT_LINE: &str = r"(?m)- (?:decision|key_findings|next_focus|stop_reason|phase_2_skipped_reason|self_rating|verdict|required_next_focus|avg_rating|self_claimed_rating|calibration_gap): .*$|\b(?:finish_ok|needs_revision|needs_more_research)\b";

/// Whether a text is long enough to identify its author's words.
fn is_distinctive(text: &str, in_prose: bool) -> bool {
    let words = text.split_whitespace().count();
    text.len() >= 8
        && if in_prose {
            words >= 2 || text.len() >= 16
        } else {
            words >= 3
        }
}

/// Builds a pattern that matches `text` in any case, and also when it is wrapped over the lines of
/// a comment or a quotation.
fn pattern(text: &str) -> Option<Regex> {
    let words: Vec<String> = text.split_whitespace().map(regex::escape).collect();
    Regex::new(&format!("(?i){}", words.join(r"[\s#>/*]+")))
        .or_else(|_| Regex::new(&regex::escape(text)))
        .ok()
}

impl MoveBuilder<'_> {
    fn text_of(&self, file: &File) -> Result<Option<String>> {
        let bytes = (file.size <= 16 * limits::MIB)
            .then(|| self.storage.get(file.sha256))
            .transpose()?;
        Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()))
    }

    /// Returns a blind reviewer's files, with the plan and the code as they were for the newest run.
    fn files_of_newest_run(&mut self) -> Result<Vec<File>> {
        let current_plan = self.study.plan;
        let current_code = self.study.code;
        if let Some(run) = self.study.runs.last() {
            self.study.plan = run.plan;
            self.study.code = run.code;
        }
        let files = self.files_named(files_visible_to(Task::BlindReview));
        self.study.plan = current_plan;
        self.study.code = current_code;
        files
    }

    /// Notes what an analyst or a critic wrote, sentence by sentence. What the study's files say already
    /// is not theirs, so quoting a line cannot hide it from the blind review.
    pub fn add_redactions<'t>(
        &mut self,
        written: impl IntoIterator<Item = &'t String>,
    ) -> Result<()> {
        let parts = written
            .into_iter()
            .flat_map(|text| text.split(['\n', ';']))
            .flat_map(|line| line.split(". "));
        let mut new: Vec<&str> = parts
            .map(|it| it.trim().trim_end_matches('.'))
            .filter(|it| is_distinctive(it, true))
            .collect();
        for file in self.files_named(files_visible_to(Task::BlindReview))? {
            let known = self.text_of(&file)?.unwrap_or_default().to_lowercase();
            new.retain(|part| !known.contains(&part.to_lowercase()));
        }
        self.study
            .redactions
            .extend(new.into_iter().map(str::to_owned));
        Ok(())
    }

    /// Returns a blind reviewer's files, with the words of analysts and critics removed.
    pub fn blind_package(&mut self) -> Result<Tree> {
        let mut package = self.files_of_newest_run()?;
        let mut redactions: Vec<&String> = self.study.redactions.iter().collect();
        redactions.sort_by_key(|text| std::cmp::Reverse(text.len()));
        let sentences = redactions
            .into_iter()
            .filter_map(|text| Some((pattern(text)?, is_distinctive(text, false))));
        let patterns: Vec<(Regex, bool)> = Regex::new(REPORT_LINE)
            .map(|it| (it, true))
            .into_iter()
            .chain(sentences)
            .collect();

        for file in &mut package {
            let Some(text) = self.text_of(file)? else {
                continue;
            };
            let is_prose = file.path.as_str().ends_with(".md") && file.path.as_str() != SUMMARY;
            let mut redacted = text.clone();
            for (pattern, is_for_all) in &patterns {
                if *is_for_all || is_prose {
                    redacted = pattern.replace_all(&redacted, REMOVED).into_owned();
                }
            }
            if redacted != text {
                file.size = redacted.len() as u64;
                file.sha256 = self.put(redacted);
            }
        }
        self.with_support(package)
    }
}
