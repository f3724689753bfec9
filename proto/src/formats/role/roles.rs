//! A roles file as the pool stores it: who plays each role, and what a study's experiment runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Agent, Assignment, GraphGoal, Price, Task};
use crate::Hash;
use crate::formats::is_default;
use crate::formats::plan::{Cells, Plan, Spec};
use crate::formats::study::Budget;

/// The longest prompt that a roles file may give. A prompt is part of its unit's settings.
pub const PROMPT_BYTES: usize = 16 << 10;

/// One player of a role, as a roles file describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    /// The command or the endpoint that plays it.
    pub agent: Agent,
    /// The settings of its units. Their type is empty unless the file gives one.
    pub spec: Spec,
    /// What its tokens cost, if the file says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub price: Option<Price>,
}

/// What a study runs at one stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experiment {
    /// The command and the settings of its units.
    pub spec: Spec,
    /// The cells of one run, each of which has the parameter `stage`.
    pub cells: Cells,
}

/// A roles file that has been read and checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roles {
    /// The plan fields of the file. It has no units, and no name unless the file gives one.
    pub plan: Plan,
    /// The players of each role, by the role's name. Only `critic` and `blind` have several.
    pub roles: BTreeMap<String, Vec<Role>>,
    /// The pilot experiment and the main one. They are absent if the file has no `experiment`.
    pub experiments: Option<[Experiment; 2]>,
    /// By task, what replaces the built-in prompt. As read it is a file's name, and as stored that
    /// file's text.
    pub prompts: BTreeMap<String, String>,
    /// The tree of the files beside the roles file, such as its scripts.
    pub support: Option<Hash>,
    /// What the director of a task graph works towards. It is there if the role `director` is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub goal: Option<GraphGoal>,
    /// The limits on what a study's roles may spend.
    #[serde(default, skip_serializing_if = "Budget::is_unlimited")]
    pub budget: Budget,
}

impl Roles {
    /// Who plays a task. `default` stands in for no judge but the analyst.
    pub fn players(&self, task: Task) -> &[Role] {
        let takes_default = !["reviewer", "critic", "blind"].contains(&task.role());
        match (self.roles.get(task.role()), self.roles.get("default")) {
            (Some(own), _) => own,
            (None, Some(default)) if takes_default => default,
            (None, _) => &[],
        }
    }
}

impl Role {
    /// The settings of the unit in which it carries out `assignment`.
    pub fn spec_for(&self, assignment: Assignment) -> Spec {
        let kind = if self.spec.kind.is_empty() {
            assignment.task.kind().to_owned()
        } else {
            self.spec.kind.clone()
        };
        Spec {
            kind,
            role: Some(Box::new(Assignment {
                price: self.price,
                ..assignment
            })),
            ..self.spec.clone()
        }
    }
}
