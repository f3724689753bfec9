//! The command-line flags that make or change a unit's `search`.

use muster_proto::plan::document::Node;

/// The flags of an adaptive search. Its `count` and its `seed` are those of any draw.
#[derive(clap::Args)]
#[command(next_help_heading = "Adaptive search (with --count and --sample-seed)")]
pub struct SearchArgs {
    /// Search the matrix for the lowest value of this metric
    #[arg(long, value_name = "METRIC", conflicts_with = "maximize")]
    minimize: Option<String>,
    /// Search the matrix for the highest value of this metric
    #[arg(long, value_name = "METRIC")]
    maximize: Option<String>,
    /// Start no more cells once one has a value at least this good
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    target: Option<String>,
    /// Run this many of the best cells again on fresh seeds
    #[arg(long, value_name = "N")]
    confirm_top: Option<String>,
    /// Run each of them on this many seeds
    #[arg(long, value_name = "N")]
    confirm_seeds: Option<String>,
}

/// Fields by their keys, as a plan file would have them.
type Overrides = Vec<(&'static str, Node)>;

fn field(key: &'static str, value: &Option<String>) -> Option<(&'static str, Node)> {
    Some((key, Node::literal(value.as_ref()?)))
}

fn mapping(key: &'static str, fields: Overrides) -> Option<(&'static str, Node)> {
    (!fields.is_empty()).then(|| (key, Node::map(fields)))
}

impl SearchArgs {
    /// Returns the field `search`, if any of the flags is given.
    pub fn of_units(&self) -> Overrides {
        let mut search = Overrides::new();
        for (goal, metric) in [("minimize", &self.minimize), ("maximize", &self.maximize)] {
            if let Some(metric) = field("metric", metric) {
                search.extend([metric, ("goal", Node::text(goal))]);
            }
        }
        search.extend(field("target", &self.target));
        let confirm = [
            field("top", &self.confirm_top),
            field("seeds", &self.confirm_seeds),
        ];
        search.extend(mapping("confirm", confirm.into_iter().flatten().collect()));
        Vec::from_iter(mapping("search", search))
    }
}
