//! Handles `init` for a study that exists. Running it again cannot loosen the settings that the study
//! was begun with.

use muster_proto::Hash;
use muster_proto::study::by_hand::Reply;
use muster_proto::study::{Budget, Status, StepKind};

use super::{CommandHandler, CommandResult};

/// What `init` was given.
pub struct Settings {
    pub idea: Option<Hash>,
    pub max_cycles: Option<u32>,
    pub roles: Option<Hash>,
    pub trusts_reports: bool,
    pub has_gates: bool,
    pub budget: Budget,
}

fn differs<T: PartialEq>(given: Option<T>, own: Option<T>) -> bool {
    given.zip(own).is_some_and(|(given, own)| given != own)
}

impl CommandHandler<'_, '_> {
    /// Checks `given` against the study's settings, and takes those that the study lacks.
    pub(super) fn init(&mut self, given: &Settings) -> CommandResult {
        self.check_unchanged(given)?;
        // AutoResearch's agents bring their own judges, and cannot be told to give a flag.
        let has_no_judges = self.builder.study.roles.or(given.roles).is_none();
        let is_trust_implied = self.stand_in.is_some() && has_no_judges && !self.has_review_begun();
        self.builder.study.trusts_reports |= given.trusts_reports || is_trust_implied;
        self.builder.study.has_gates |= given.has_gates;
        if let Some(idea) = given.idea {
            self.builder.bind_idea(idea)?;
        }
        let own_budget = self.builder.study.budget;
        if let Some(roles) = given.roles {
            self.builder.set_roles(roles)?;
        }
        self.builder.set_budget(own_budget.or(given.budget))?;
        Ok(Reply::new("ok")
            .with("job", self.job.id)
            .with("counts", self.builder.study.counts()))
    }

    fn has_review_begun(&self) -> bool {
        self.builder.study.steps.iter().any(|state| {
            let is_touched = state.step.status != Status::Pending || !state.step.units.is_empty();
            state.kind() == StepKind::Review && is_touched
        })
    }

    fn check_unchanged(&self, given: &Settings) -> CommandResult<()> {
        let study = &self.builder.study;
        let job = self.job.id;
        let changed = |reason, what: &str, remedy: &str| {
            Err(Reply::rejected(
                5,
                reason,
                format!("the study {job} was begun {what}"),
                remedy,
            ))
        };
        if differs(given.max_cycles, Some(study.max_cycles)) {
            let what = format!("with --max-cycles {}", study.max_cycles);
            return changed(
                "max_cycles_changed",
                &what,
                "leave the flag out, or use a new project folder",
            );
        }
        if differs(given.idea, study.idea) {
            return changed(
                "idea_changed",
                "with another idea.md",
                "put that back, or use a new project folder",
            );
        }
        if differs(given.roles, study.roles) {
            let remedy =
                format!("a person can replace them with `muster retry {job} --roles FILE`");
            return changed("roles_changed", "with other roles", &remedy);
        }
        if given.trusts_reports && !study.trusts_reports && self.has_review_begun() {
            let remedy = "give it judges with --roles, or use a new project folder";
            return changed("trust_changed", "without --trust-reports", remedy);
        }
        Ok(())
    }
}
