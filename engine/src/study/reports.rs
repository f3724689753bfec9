//! Combines the answers of a study's judges into verdicts, and writes them as Markdown reports.

use muster_proto::role::{Analysis, Answer, Constraint, ConstraintStatus, Decision, Task, Verdict};
use muster_proto::study::{BLIND, CRITIC, JudgeVerdict, REVIEW, STATE};
use muster_proto::text;

use super::agents::one_per_model;
use super::move_builder::MoveBuilder;
use super::role_inputs::bullets;
use super::state::AgentAnswer;

/// Returns an empty analysis, for a critic in an adopted queue before which the study saw none.
pub fn no_analysis() -> Analysis {
    Analysis {
        decision: Decision::Continue,
        key_findings: Vec::new(),
        next_focus: Vec::new(),
        stop_reason: String::new(),
        phase_2_skipped_reason: String::new(),
        self_rating: None,
    }
}

/// The critics' joint answer.
pub struct Critique {
    pub verdict: Verdict,
    /// What the critics require the next cycle to address.
    pub required_focus: Vec<String>,
}

/// The blind reviewers' joint answer.
pub struct BlindReview {
    /// The mean rating, if at least two models have scored.
    pub mean: Option<f64>,
    /// The most important weaknesses first.
    pub weaknesses: Vec<String>,
}

/// Returns the critics' joint verdict. One `needs_revision` decides it, and otherwise one
/// `needs_more_research`.
pub fn gravest(verdicts: &[Verdict]) -> Verdict {
    [Verdict::NeedsRevision, Verdict::NeedsMoreResearch]
        .into_iter()
        .find(|grave| verdicts.contains(grave))
        .unwrap_or(Verdict::FinishOk)
}

/// Joins `items` on one line, as the value of a bullet.
fn inline(items: &[impl AsRef<str>]) -> String {
    let items: Vec<String> = items
        .iter()
        .map(|it| it.as_ref().replace(['\n', '\r'], " ").replace(';', ","))
        .filter(|it| !it.is_empty())
        .collect();
    if items.is_empty() {
        "none".to_owned()
    } else {
        items.join("; ")
    }
}

fn or_none(value: Option<f64>) -> String {
    value.map_or("none".to_owned(), |value| value.to_string())
}

/// Returns everything that keeps a review from passing.
pub fn blockers(answer: &Answer) -> Vec<String> {
    let Answer::Review {
        blockers,
        constraints,
        ..
    } = answer
    else {
        return vec!["there is no review".to_owned()];
    };
    let unmet = constraints
        .iter()
        .filter(|it| it.status != ConstraintStatus::Satisfied);
    blockers
        .iter()
        .cloned()
        .chain(unmet.map(|Constraint { text, status }| format!("a constraint is {status}: {text}")))
        .collect()
}

fn verdict_and_points(answer: &Answer) -> Option<(String, Vec<String>)> {
    Some(match answer {
        Answer::Gate {
            decision,
            reasons,
            required_changes,
        } => (
            decision.to_string(),
            [&required_changes[..], reasons].concat(),
        ),
        Answer::Review { warnings, .. } if blockers(answer).is_empty() => {
            ("pass".to_owned(), warnings.clone())
        }
        Answer::Review { .. } => ("fail".to_owned(), blockers(answer)),
        Answer::Analysis(analysis) => {
            (analysis.decision.to_string(), analysis.key_findings.clone())
        }
        Answer::Critique {
            verdict,
            required_next_focus,
        } => (verdict.to_string(), required_next_focus.clone()),
        Answer::Blind { rating, weaknesses } => (rating.to_string(), weaknesses.clone()),
        Answer::Files
        | Answer::Proposal { .. }
        | Answer::Direction(_)
        | Answer::GraphDirection { .. }
        | Answer::Free { .. } => {
            return None;
        }
    })
}

/// Each judge's own part of a panel's report.
fn judges_sections(answers: &[&AgentAnswer]) -> String {
    let part = |given: &&AgentAnswer| {
        let (verdict, points) = verdict_and_points(&given.answer)?;
        let points: String = points
            .iter()
            .zip(1..)
            .map(|(point, number)| format!("{number}. {}\n", inline(&[point])))
            .collect();
        Some(format!(
            "\n## {}: {verdict}\n\n{points}",
            inline(&[given.model.as_deref().unwrap_or_default()])
        ))
    };
    answers.iter().filter_map(part).collect()
}

impl MoveBuilder<'_> {
    fn put_report(&mut self, name: &str, text: String) {
        let hash = self.put(text);
        self.study.reports.insert(name.to_owned(), hash);
    }

    /// Adds a verdict to those that the step shows.
    pub fn add_verdict(&mut self, step_index: usize, judged: JudgeVerdict) {
        let points = judged
            .points
            .iter()
            .take(6)
            .map(|point| text::clip(point, 400))
            .collect();
        self.study.steps[step_index]
            .step
            .verdicts
            .push(JudgeVerdict { points, ..judged });
    }

    /// Adds the new verdicts among the step's answers to those that the step shows.
    pub fn record_verdicts(&mut self, step_index: usize, task: Task) {
        for AgentAnswer {
            unit,
            model,
            answer,
            ..
        } in self.study.steps[step_index].progress.answers.clone()
        {
            let is_new = self.study.steps[step_index]
                .step
                .verdicts
                .iter()
                .all(|judged| judged.unit != unit);
            if let Some((verdict, points)) = verdict_and_points(&answer).filter(|_| is_new) {
                self.add_verdict(
                    step_index,
                    JudgeVerdict {
                        role: task.role().to_owned(),
                        model,
                        unit,
                        verdict,
                        points,
                    },
                );
            }
        }
    }

    /// Writes the report of the code review, and returns what keeps the code from passing.
    pub fn report_review(&mut self, step_index: usize) -> Vec<String> {
        let step_state = &self.study.steps[step_index];
        let Some(AgentAnswer {
            model,
            answer:
                answer @ Answer::Review {
                    warnings,
                    constraints,
                    ..
                },
            ..
        }) = step_state.progress.answers.first()
        else {
            return vec!["there is no review".to_owned()];
        };
        let blockers = blockers(answer);
        let step = &step_state.step;
        let constraints: Vec<String> = constraints
            .iter()
            .map(|it| format!("{}: {}", it.status, it.text))
            .collect();
        let section = |(title, items): (&str, &Vec<String>)| {
            format!(
                "\n## {title}\n\n{}",
                if items.is_empty() {
                    "None.\n".to_owned()
                } else {
                    bullets(items)
                }
            )
        };
        let text = format!(
            "---\nunit: {}\ncycle: {}\nblockers_count: {}\nmodel: {}\ncode: {}\n---\n{}",
            step.id,
            step.cycle,
            blockers.len(),
            serde_json::json!(model),
            step_state.progress.code.unwrap_or(self.study.code),
            [
                ("Blockers", &blockers),
                ("Warnings", warnings),
                ("Constraints", &constraints)
            ]
            .map(section)
            .concat()
        );
        self.put_report(REVIEW, text);
        blockers
    }

    /// Writes the report of an analysis.
    pub fn report_analysis(&mut self, analysis: &Analysis) {
        let text = format!(
            "# Analysis\n\n- decision: {}\n- key_findings: {}\n- next_focus: {}\n- stop_reason: {}\n- phase_2_skipped_reason: {}\n- self_rating: {}\n",
            analysis.decision,
            inline(&analysis.key_findings),
            inline(&analysis.next_focus),
            inline(&[&analysis.stop_reason]),
            inline(&[&analysis.phase_2_skipped_reason]),
            or_none(analysis.self_rating)
        );
        self.put_report(STATE, text);
    }

    /// Writes the critics' report, and returns their verdict and all that they require.
    pub fn report_critique(&mut self, step_index: usize) -> Result<Critique, String> {
        let step_state = &self.study.steps[step_index];
        let answers: Vec<&AgentAnswer> = step_state.progress.answers.iter().collect();
        if one_per_model(&step_state.progress.answers).len() < 2 {
            let model = answers
                .first()
                .and_then(|given| given.model.as_deref())
                .unwrap_or_default();
            return Err(format!(
                "the critics are not two distinct models: each answered as `{model}`"
            ));
        }
        let judged = answers.iter().filter_map(|given| match &given.answer {
            Answer::Critique {
                verdict,
                required_next_focus,
            } => Some((*verdict, required_next_focus)),
            _ => None,
        });
        let verdicts: Vec<Verdict> = judged.clone().map(|(verdict, _)| verdict).collect();
        let verdict = gravest(&verdicts);
        let focus = judged
            .flat_map(|(_, focus)| focus.clone())
            .collect::<indexmap::IndexSet<_>>();
        let focus = Vec::from_iter(focus);
        let step = &step_state.step;
        let text = format!(
            "# Critique\n\n- unit: {}\n- cycle: {}\n- verdict: {verdict}\n- required_next_focus: {}\n{}",
            step.id,
            step.cycle,
            inline(&focus),
            judges_sections(&answers)
        );
        self.put_report(CRITIC, text);
        Ok(Critique {
            verdict,
            required_focus: focus,
        })
    }

    /// Writes the blind review's report. Returns the mean rating, if two models have scored, and
    /// the top three weaknesses: each reviewer's first, then each one's second.
    pub fn report_blind_review(&mut self, step_index: usize) -> BlindReview {
        let answers = one_per_model(&self.study.steps[step_index].progress.answers);
        let mut scores: Vec<(f64, &Vec<String>)> = answers
            .iter()
            .filter_map(|given| match &given.answer {
                Answer::Blind { rating, weaknesses } => Some((*rating, weaknesses)),
                _ => None,
            })
            .collect();
        scores.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mean = (scores.len() >= 2)
            .then(|| scores.iter().map(|(rating, _)| rating).sum::<f64>() / scores.len() as f64);
        let ranked = (0..3).flat_map(|rank| {
            scores
                .iter()
                .filter_map(move |(_, all)| all.get(rank).cloned())
        });
        let weaknesses: Vec<String> = ranked
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .take(3)
            .collect();
        let own = self.study.self_rating;
        let text = format!(
            "# Blind review\n\n- avg_rating: {}\n- n_reviews: {}\n- top_weaknesses: {}\n- self_claimed_rating: {}\n- calibration_gap: {}\n{}",
            or_none(mean),
            scores.len(),
            inline(&weaknesses),
            or_none(own),
            or_none(own.zip(mean).map(|(own, mean)| own - mean)),
            judges_sections(&answers)
        );
        self.put_report(BLIND, text);
        BlindReview { mean, weaknesses }
    }
}
