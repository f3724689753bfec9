//! Writes `report.md`, the account that a closed study leaves.
//!
//! Its numbers come from the recorded runs, and no agent writes any of them. What agents wrote is
//! quoted, and named as theirs.

mod figure;
mod measurements;
mod opening;
mod results;

use muster_proto::files::File;
use muster_proto::study::{FINAL_REPORT, JudgeVerdict, Spending, Status, StepKind, documents};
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

fn findings_section(study: &Study) -> String {
    match &study.analysis {
        Some(analysis) if !analysis.key_findings.is_empty() => format!(
            "\n## The analyst's findings\n\nThese are the analyst's words. muster has not checked them.\n\n{}",
            bullets(&analysis.key_findings)
        ),
        _ => String::new(),
    }
}

/// Whether a verdict is that of a code review. The same role judges gates, in other words.
fn is_code_review(judged: &JudgeVerdict) -> bool {
    judged.role == "reviewer" && ["pass", "fail"].contains(&&judged.verdict[..])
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
            let occasion = if is_code_review(judged) {
                " (code review)"
            } else if judged.role == "reviewer" {
                " (gate)"
            } else {
                ""
            };
            rows += &format!(
                "| {}{occasion} | {} | {} | {} | {} | {source} |\n",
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
    let mut out = "\n## Spending\n\n".to_owned();
    if study.spent == Spending::default() {
        out += "The agents reported no tokens and no cost, so what the study spent is not known.";
    } else if study.spent.cost == 0.0 {
        out += &format!(
            "The agents reported {}, and no cost.",
            text::count(study.spent.tokens, "token")
        );
    } else if study.spent.tokens == 0 {
        out += &format!(
            "The agents reported a cost of {}, and no tokens.",
            text::figure(study.spent.cost)
        );
    } else {
        out += &format!("The agents reported {}.", study.spent);
    }
    for passed in &study.passed_budgets {
        out += &format!(
            " The study used up a budget of {}, having spent {}, and a person raised it.",
            passed.budget, passed.spent
        );
    }
    if study.budget.is_unlimited() {
        out + " There was no budget.\n"
    } else {
        out + &format!(" The budget at the close was {}.\n", study.budget)
    }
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
        out += &self.quote(plan, "plan.md")?;
        if let Some(run) = last_run {
            let command = self.command_of(run)?;
            out += &format!(
                "\nThe last run was {} of `{}`, with the code `{:.12}`.\n",
                text::count(run.cells, "cell"),
                command.replace(['`', '\n'], " "),
                run.code
            );
            if run.receipt.is_none() && command.contains("{{") {
                out += &format!(
                    "In that command, each name in double braces stands for one of the cell's parameters, which are listed under \
                     [Receipts](#receipts). The parameter `stage` was `{}`.\n",
                    run.stage
                );
            }
        }
        Ok(out)
    }

    /// Stores the final report and its figures as files of the study.
    pub fn write_final_report(&mut self) -> Result<()> {
        let runs = self.measured_runs()?;
        let figures = figure::draw_all(&runs);
        let sections = [
            self.opening(&runs)?,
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
