//! `muster quota`: sets, lists and removes the quotas of people.

use muster_client::Client;
use muster_proto::features;
use muster_proto::ids::parse_name;
use muster_proto::quota::{self, Quota, QuotaChange, QuotaRow, RemoveQuota, SetQuota};

use super::print_result;
use crate::show::{self, Table};
use crate::{CommandResult, Global, submission};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a person's quota, or the default one. What is not given stays as it is
    #[command(after_help = "Examples:
  muster quota set --default --gpus 4 --max-priority 0
  muster quota set ada --gpus 8 --weight 2")]
    Set {
        #[command(flatten)]
        whose: Whose,
        /// The most GPUs that their units hold at once, apart from pre-emptible ones
        #[arg(long, value_name = "N")]
        gpus: Option<u32>,
        /// The highest priority that their units may have
        #[arg(long, value_name = "P", allow_negative_numbers = true)]
        max_priority: Option<i32>,
        /// The size of their share: 2 is twice that of a person without a weight
        #[arg(long, value_name = "W", allow_negative_numbers = true)]
        weight: Option<f64>,
    },
    /// List the quotas
    List,
    /// Remove a person's quota, or the default one
    Remove(Whose),
}

/// The arguments that name a quota.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Whose {
    /// The name of the person's token
    #[arg(value_parser = parse_name)]
    name: Option<String>,
    /// The quota for whatever a person's own does not set
    #[arg(long)]
    default: bool,
}

pub fn run(global: &Global, command: Command) -> CommandResult {
    let client = global.connect()?;
    submission::check_features(&client, [features::QUOTAS])?;
    match command {
        Command::Set {
            whose,
            gpus,
            max_priority,
            weight,
        } => {
            let quota = Quota {
                gpus,
                max_priority,
                weight,
            };
            // JSON cannot carry a weight that is not finite.
            quota.check()?;
            let owner = whose.name;
            let change: QuotaChange = client.post("/quotas", &SetQuota { owner, quota })?;
            report(global, &change, &format!("is now: {}", change.quota))
        }
        Command::List => list(global, &client),
        Command::Remove(whose) => {
            let owner = whose.name;
            let change: QuotaChange = client.post("/quotas/remove", &RemoveQuota { owner })?;
            if change.quota == Quota::default() {
                report(global, &change, "is removed")
            } else {
                report(
                    global,
                    &change,
                    &format!("is removed, so the default holds: {}", change.quota),
                )
            }
        }
    }
}

fn report(global: &Global, change: &QuotaChange, predicate: &str) -> CommandResult {
    let subject = quota::subject(change.owner.as_deref());
    let outcome = print_result(global, change, || Ok(outln!("{subject} {predicate}")?));
    show::notes(&change.notes);
    outcome
}

fn list(global: &Global, client: &Client) -> CommandResult {
    fn or_dash(value: Option<impl ToString>) -> String {
        value.map_or("-".to_owned(), |value| value.to_string())
    }
    let rows: Vec<QuotaRow> = client.get("/quotas", &[])?;
    print_result(global, &rows, || {
        if rows.is_empty() {
            return Ok(outln!(
                "no quota is set, so everybody has an equal share; `muster quota set` sets one"
            )?);
        }
        let mut table = Table::new([
            "name",
            "gpus",
            "max priority",
            "weight",
            "gpus held",
            "recent gpu hours",
        ]);
        for row in &rows {
            table.row([
                row.owner.as_deref().unwrap_or("(default)").to_owned(),
                or_dash(row.quota.gpus),
                or_dash(row.quota.max_priority),
                row.quota.weight.unwrap_or(1.0).to_string(),
                or_dash(row.gpus_held),
                or_dash(row.recent_gpu_hours.map(|hours| format!("{hours:.1}"))),
            ]);
        }
        Ok(table.print()?)
    })
}
