//! Writes `report.md`, the account that a closed study leaves.
//!
//! Its numbers come from the recorded runs, and no agent writes any of them. What agents wrote is
//! quoted, and named as theirs.

mod figure;
mod measurements;
mod results;

use muster_proto::files::File;
use muster_proto::study::{FINAL_REPORT, PASS_MARK, Run, RunStatus, Status, StepKind, documents};
use muster_proto::{Hash, text};

use super::Result;
use super::criteria::changes_section;
use super::move_builder::MoveBuilder;
use super::results::table_text;
use super::state::Study;

/// How much of the idea and of the plan is quoted.
const QUOTED_BYTES: usize = 8 << 10;

/// Makes an agent's words fit for one line, on which they cannot be taken for HTML.
fn inline(words: &str) -> String {
    words.replace(['\n', '\r'], " ").replace('<', "\\<")
}

fn bullets(items: &[String]) -> String {
    items
        .iter()
        .map(|item| format!("- {}\n", inline(item)))
        .collect()
}

/// Says how the last run came out.
fn finding(run: &Run) -> String {
    let met = run.criteria.iter().filter(|it| it.met).count();
    let of = text::count(run.criteria.len(), "check");
    let outcome = match run.status {
        RunStatus::Crashed => "crashed".to_owned(),
        _ if !run.unreadable.is_empty() => {
            format!("had criteria that could not be read, and passed {met} of {of}")
        }
        _ if run.criteria.is_empty() => "had no success criteria".to_owned(),
        RunStatus::Completed => "met its success criteria".to_owned(),
        RunStatus::NotMet => format!("did not meet its success criteria: it passed {met} of {of}"),
    };
    format!("The last run, of the {} stage, {outcome}.", run.stage)
}

fn outcome_section(study: &Study) -> String {
    let summary = study.summary();
    let verdict = if summary.accepted {
        "accepted"
    } else {
        "not accepted"
    };
    let mut points = vec![match study.runs.last() {
        Some(run) => finding(run),
        None => "No run was recorded.".to_owned(),
    }];
    points.push(match study.rating {
        Some(rating) => format!(
            "The blind reviewers' mean rating is {} of 10. The pass mark is {PASS_MARK}.",
            text::figure(rating)
        ),
        None => "There is no rating from two blind reviewers.".to_owned(),
    });
    if summary.criteria_lowered {
        points.push("**A success criterion was lowered or dropped during the study.**".to_owned());
    }
    if summary.open_objections {
        points.push("**The critics still object.**".to_owned());
    }
    if summary.self_reported {
        points.push("Some of the evidence is self-reported: it is an agent's word, and not a worker's receipt.".to_owned());
    }
    format!(
        "# Report of the study\n\nThe study is closed, and is **{verdict}**. Acceptance is a judgement of the evidence, and does \
         not say whether the hypothesis held.\n\n{}",
        bullets(&points)
    )
}

fn findings_section(study: &Study) -> String {
    match &study.analysis {
        Some(analysis) if !analysis.key_findings.is_empty() => format!(
            "\n## The analyst's findings\n\nThese are the analyst's words. muster has not checked them.\n\n{}",
            bullets(&analysis.key_findings)
        ),
        _ => String::new(),
    }
}

fn reviews_section(study: &Study) -> String {
    let mut rows = String::new();
    for state in &study.steps {
        let step = &state.step;
        for judged in &step.verdicts {
            let source = match &judged.unit {
                Some(unit) => format!("unit `{unit}`"),
                None => "self-reported".to_owned(),
            };
            rows += &format!(
                "| {} | {} | {} | {} | {} | {source} |\n",
                step.id,
                judged.role,
                inline(&table_text(judged.model.as_deref().unwrap_or("not named"))),
                judged.verdict,
                inline(&judged.points.join("; ")).replace('|', "\\|")
            );
        }
    }
    if rows.is_empty() {
        return "\n## Reviews\n\nNone was recorded.\n".to_owned();
    }
    format!(
        "\n## Reviews\n\n| Step | Role | Model | Verdict | Points | Source |\n|---|---|---|---|---|---|\n{rows}"
    )
}

fn objections_section(study: &Study) -> String {
    let mut out = String::new();
    if let Some(verdict) = study.verdict.filter(|_| study.has_open_objections) {
        out += &format!("The last critics said `{verdict}`, and no cycle answered them.\n\n");
    }
    if !study.demands.is_empty() {
        out += &format!(
            "The last critics asked for:\n\n{}\n",
            bullets(&study.demands)
        );
    }
    let blind_review = study
        .steps
        .iter()
        .rfind(|it| it.kind() == StepKind::BlindReview && it.step.status == Status::Done);
    let weaknesses: indexmap::IndexSet<String> = blind_review
        .iter()
        .flat_map(|state| &state.step.verdicts)
        .flat_map(|judged| judged.points.clone())
        .collect();
    if !weaknesses.is_empty() {
        out += &format!(
            "The last blind reviewers named these weaknesses:\n\n{}\n",
            bullets(&Vec::from_iter(weaknesses))
        );
    }
    if out.is_empty() {
        out += "None.";
    }
    format!("\n## Open objections\n\n{}\n", out.trim_end())
}

fn spending_section(study: &Study) -> String {
    let limit = if study.budget.is_unlimited() {
        "There was no budget.".to_owned()
    } else {
        format!("The budget was {}.", study.budget)
    };
    format!(
        "\n## Spending\n\nThe agents reported {}. {limit}\n",
        study.spent
    )
}

impl MoveBuilder<'_> {
    /// Quotes a stored Markdown file, without its front matter.
    fn quote(&self, document: Option<Hash>, name: &str) -> Result<String> {
        let Some(document) = document else {
            return Ok(format!("The study has no `{name}`.\n"));
        };
        let whole = String::from_utf8_lossy(&self.storage.get(document)?).into_owned();
        let body = documents::front_matter(&whole)
            .map_or(&whole[..], |(_, body)| body)
            .trim();
        if body.is_empty() {
            return Ok(format!("`{name}` has no text.\n"));
        }
        let lines: String = text::clip(body, QUOTED_BYTES)
            .lines()
            .map(|line| format!("> {}\n", inline(line)))
            .collect();
        Ok(format!("From `{name}`:\n\n{lines}"))
    }

    fn question_section(&self) -> Result<String> {
        let mut out = format!(
            "\n## Question\n\n{}",
            self.quote(self.study.idea, "idea.md")?
        );
        if !self.study.constraints.is_empty() {
            out += &format!(
                "\nIts hard constraints:\n\n{}",
                bullets(&self.study.constraints)
            );
        }
        Ok(out)
    }

    /// Describes the plan and the code of the last run, which a later edit of either does not change.
    fn method_section(&self) -> Result<String> {
        let last_run = self.study.runs.last();
        let plan = last_run.map_or(self.study.plan, |run| run.plan);
        let mut out = "\n## Method\n\n".to_owned();
        if let Some(plan) = plan
            && let Ok(hypothesis) = documents::hypothesis(&self.storage.get(plan)?)
        {
            out += &format!("The hypothesis: {}\n\n", inline(&hypothesis));
        }
        out += &self.quote(plan, "plan.md")?;
        if let Some(run) = last_run {
            out += &format!(
                "\nThe last run was {} of `{}`, with the code `{:.12}`.\n",
                text::count(run.cells, "cell"),
                self.command_of(run)?.replace(['`', '\n'], " "),
                run.code
            );
        }
        Ok(out)
    }

    /// Stores the final report and its figures as files of the study.
    pub fn write_final_report(&mut self) -> Result<()> {
        let runs = self.measured_runs()?;
        let figures = figure::draw_all(&runs);
        let sections = [
            outcome_section(&self.study),
            self.question_section()?,
            self.method_section()?,
            results::section(&runs, &figures),
            changes_section(&self.study.criteria),
            results::against_lowered_criteria(&runs, &self.study.criteria),
            findings_section(&self.study),
            reviews_section(&self.study),
            objections_section(&self.study),
            spending_section(&self.study),
            results::receipts_section(&runs),
        ];
        let mut files: Vec<File> = vec![self.put_file(FINAL_REPORT, sections.concat())];
        for figure in figures {
            files.push(self.put_file(&figure.path, figure.svg));
        }
        self.study.final_report = files;
        Ok(())
    }
}
