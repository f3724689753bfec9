//! The copy of a plan's own file that lies in its snapshot.

use serde::{Deserialize, Serialize};

use crate::Hash;
use crate::formats::files::InnerPath;

/// Where a snapshot has the file from which a plan was read. No code in the snapshot names that file, so `reuse`
/// may disregard it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanFileCopy {
    /// The snapshot.
    pub snapshot: Hash,
    /// The file's path in it.
    pub path: InnerPath,
}

impl PlanFileCopy {
    /// Whether `text` has the file's name, or a glob for its extension such as `*.yaml`. A line that gives the file
    /// to muster itself, as a comment on usage does, is passed over.
    pub fn is_named_in(&self, text: &str) -> bool {
        let name = self.path.as_str().rsplit('/').next().unwrap_or_default();
        let glob = name.rfind('.').map(|dot| format!("*{}", &name[dot..]));
        let usages = ["run", "submit"].map(|verb| format!("muster {verb} {}", self.path));
        text.lines().any(|line| {
            let as_usage: usize = usages.iter().map(|it| line.matches(it).count()).sum();
            line.matches(name).count() > as_usage
                || glob.as_ref().is_some_and(|glob| line.contains(glob))
        })
    }
}
