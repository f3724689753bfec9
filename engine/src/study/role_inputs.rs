//! Assembles what each role of a study is given: the files that it may see, and its prompt.

use muster_proto::files::{File, Tree};
use muster_proto::plan::roles::{Experiment, Role};
use muster_proto::role::{Assignment, MEMORY_IN_SNAPSHOT, Task};
use muster_proto::study::{self, CODE, IDEA, PLAN, RESULTS, REVIEW, STATE, SUMMARY};
use muster_proto::text;

use super::Result;
use super::criteria::changes_section;
use super::move_builder::MoveBuilder;
use crate::storage::{file, prefix_paths};

/// The size limit of each list of feedback that is added to a role's prompt.
const FEEDBACK_BYTES: usize = 12 << 10;

/// Returns the default prompt for a task.
pub fn built_in_prompt(task: Task) -> &'static str {
    match task {
        Task::Draft => include_str!("prompts/draft.md"),
        Task::Revise => include_str!("prompts/revise.md"),
        Task::ScaleUp => include_str!("prompts/scale_up.md"),
        Task::Implement => include_str!("prompts/implement.md"),
        Task::Fix => include_str!("prompts/fix.md"),
        Task::Debug => include_str!("prompts/debug.md"),
        Task::PlanGate => include_str!("prompts/plan_gate.md"),
        Task::CodeGate => include_str!("prompts/code_gate.md"),
        Task::RunGate => include_str!("prompts/run_gate.md"),
        Task::CodeReview => include_str!("prompts/code_review.md"),
        Task::Analyse => include_str!("prompts/analyse.md"),
        Task::Critique => include_str!("prompts/critique.md"),
        Task::BlindReview => include_str!("prompts/blind_review.md"),
        Task::Propose | Task::Direct | Task::Free | Task::DirectGraph => "",
    }
}

/// The description of a plan's required form, which is added to planners' prompts.
pub const PLAN_FORM: &str = include_str!("prompts/plan_form.md");

/// Returns the files and folders that a task may see. The most needed come first, since an
/// endpoint's prompt may have no room for all.
pub fn files_visible_to(task: Task) -> &'static [&'static str] {
    match task {
        Task::Draft | Task::Revise | Task::ScaleUp => {
            &[IDEA, PLAN, STATE, study::CRITIC, REVIEW, CODE, RESULTS]
        }
        Task::Implement | Task::Fix | Task::Debug => &[IDEA, PLAN, REVIEW, CODE, RESULTS],
        Task::PlanGate => &[IDEA, PLAN, SUMMARY],
        Task::CodeGate
        | Task::CodeReview
        | Task::Propose
        | Task::Direct
        | Task::Free
        | Task::DirectGraph => &[IDEA, PLAN, CODE],
        Task::RunGate | Task::Analyse | Task::BlindReview => &[IDEA, PLAN, SUMMARY, CODE, RESULTS],
        Task::Critique => &[IDEA, PLAN, SUMMARY, STATE, CODE, RESULTS],
    }
}

fn is_among(names: &[&str], path: &str) -> bool {
    names.iter().any(|name| {
        path == name.trim_end_matches('/') || (name.ends_with('/') && path.starts_with(name))
    })
}

/// Formats `items` as a Markdown list.
pub fn bullets<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    items
        .into_iter()
        .map(|item| format!("- {}\n", item.replace('\n', "\n  ")))
        .collect()
}

/// Tells a role how the pool runs the experiment.
fn describe_experiment(experiment: &Experiment) -> String {
    let cells = &experiment.cells;
    let spec = &experiment.spec;
    let values = |key| {
        format!(
            "{key} in {{{}}}",
            text::some_of(cells.values(key).collect::<indexmap::IndexSet<_>>(), 8)
        )
    };
    let limit = spec.timeout_ms.map_or(String::new(), |millis| {
        format!(", for at most {}", text::duration(millis))
    });
    format!(
        "The pool runs `{}` in the folder above `code/`, as {}: {}. Each has {}{limit}.\n",
        text::clip(&spec.run.to_string(), 2_000),
        text::count(cells.count(), "cell"),
        text::clip(
            &cells.keys().map(values).collect::<Vec<_>>().join(", "),
            2_000
        ),
        spec.ask
    )
}

impl MoveBuilder<'_> {
    /// Those of the study's files that are among `names`, or below them.
    pub fn files_named(&self, names: &[&str]) -> Result<Vec<File>> {
        let study = &self.study;
        let single = [(IDEA, study.idea), (PLAN, study.plan)]
            .into_iter()
            .filter_map(|(name, hash)| Some((name, hash?)));
        let single = single
            .chain(study.reports.iter().map(|(name, hash)| (&name[..], *hash)))
            .filter(|(name, _)| names.contains(name));
        let mut files: Vec<File> = single
            .map(|(name, hash)| Ok(file(name, hash, self.storage.get(hash)?.len() as u64)))
            .collect::<Result<_>>()?;
        for (folder, tree) in [
            (CODE, Some(study.code)),
            (RESULTS, study.runs.last().map(|run| run.results)),
        ] {
            if let Some(tree) = tree.filter(|_| names.iter().any(|name| name.starts_with(folder))) {
                files.extend(
                    prefix_paths(folder, self.tree(tree)?.files)
                        .into_iter()
                        .filter(|it| is_among(names, it.path.as_str())),
                );
            }
        }
        Ok(files)
    }

    /// Returns a tree of `files` and the support files that stand beside the roles file. A support
    /// file cannot take the name of one of the study's own.
    pub fn with_support(&self, files: Vec<File>) -> Result<Tree> {
        let mut tree = self
            .roles
            .as_ref()
            .and_then(|roles| roles.support)
            .map(|hash| self.tree(hash))
            .transpose()?
            .unwrap_or_default();
        let memory = format!("{MEMORY_IN_SNAPSHOT}/");
        let own = [&[IDEA, PLAN, CODE, RESULTS, &memory][..], &study::REPORTS].concat();
        tree.files
            .retain(|file| !is_among(&own, file.path.as_str()));
        tree.links
            .retain(|link| !is_among(&own, link.path.as_str()));
        tree.folders
            .retain(|folder| !is_among(&own, folder.as_str()));
        tree.files.extend(files);
        Ok(tree)
    }

    /// Returns the files of the working folder for a task.
    pub fn workspace(&mut self, task: Task) -> Result<Tree> {
        if task == Task::BlindReview {
            return self.blind_package();
        }
        let mut files = self.files_named(files_visible_to(task))?;
        if let Some(&memory) = self.study.memories.get(task.role()) {
            files.extend(prefix_paths(
                &format!("{MEMORY_IN_SNAPSHOT}/"),
                self.tree(memory)?.files,
            ));
        }
        self.with_support(files)
    }

    /// Writes the part of a prompt that says where the study stands. It is empty for a blind
    /// reviewer.
    pub fn briefing(&self, step_index: usize, task: Task) -> String {
        let study = &self.study;
        let step_state = &self.study.steps[step_index];
        let stage = step_state.step.stage;
        let cycles = study.max_cycles + study.more_cycles;
        let mut text = format!(
            "\n## Where the study stands\n\nThis is the {stage} stage, in cycle {} of cycles 0 to {}.\n",
            step_state.step.cycle,
            cycles - 1
        );
        if study.by_hand {
            text += "One agent drives this study, and a run is one command of its choice, with one cell: \
                     the plan gives that command, and the program must loop over seeds and report their mean and spread as metrics.\n";
        } else if let Some(experiment) = self
            .roles
            .as_ref()
            .and_then(|roles| roles.experiments.as_ref())
            .map(|both| &both[stage as usize])
        {
            text += &describe_experiment(experiment);
            if matches!(task, Task::Analyse | Task::Critique | Task::RunGate) {
                text += "`results/metrics.json` has every cell and metric of the newest run.\n";
            }
        }
        text += &text::clip(&changes_section(&self.criteria_history()), FEEDBACK_BYTES);
        let sees_focus = task.edits().is_some() || task == Task::PlanGate;
        let lists = [
            ("Hard constraints", &study.constraints[..]),
            (
                "What this cycle must address",
                if sees_focus { &study.focus } else { &[] },
            ),
            ("What must change", &step_state.progress.feedback),
        ];
        for (title, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
            let limit = if title == "Hard constraints" {
                usize::MAX
            } else {
                FEEDBACK_BYTES
            };
            text += &format!("\n## {title}\n\n{}", text::clip(&bullets(items), limit));
        }
        if task == Task::BlindReview {
            String::new()
        } else {
            text
        }
    }

    /// Builds the assignment, including the prompt, for one agent's task in the step at `step_index`.
    pub fn assignment(&self, step_index: usize, task: Task, role: &Role) -> Assignment {
        let own = self
            .roles
            .as_ref()
            .and_then(|roles| roles.prompts.get(task.as_str()));
        let form = if task.edits() == Some(PLAN) {
            PLAN_FORM
        } else {
            ""
        };
        let prompt = format!(
            "{}\n{form}{}",
            own.map_or(built_in_prompt(task), |own| own),
            self.briefing(step_index, task)
        );
        let step = &self.study.steps[step_index].step;
        Assignment {
            stage: step.stage.to_string(),
            cycle: step.cycle,
            shown: files_visible_to(task)
                .iter()
                .map(|name| (*name).to_owned())
                .collect(),
            constraints: if task == Task::CodeReview {
                self.study.constraints.clone()
            } else {
                Vec::new()
            },
            ..Assignment::new(task, role.agent.clone(), prompt)
        }
    }
}
