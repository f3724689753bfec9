//! The verbs of `muster engine` with which an agent's tools record a review, a critique, or what they spent.

use std::io::{self, Read};

use muster_client::project::Evidence;
use muster_proto::study::by_hand::{Reply, Verb};
use muster_proto::study::{REVIEW, Spending};
use muster_proto::{Refusal, disk, limits};

use super::{Engine, Unit};
use crate::budget_args::parse_cost;

#[derive(clap::Args)]
pub struct ReviewArgs {
    #[command(flatten)]
    target: Unit,
    /// The unit's cycle
    #[arg(long, value_name = "N")]
    cycle: u32,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct SpendingArgs {
    /// The tokens used since the last report
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    /// The money spent since the last report
    #[arg(long, value_name = "AMOUNT", value_parser = parse_cost)]
    cost: Option<f64>,
}

fn read_input() -> Result<String, Refusal> {
    let mut text = String::new();
    match io::stdin()
        .take(limits::STUDY_TEXT_BYTES + 1)
        .read_to_string(&mut text)
    {
        Ok(size) if size as u64 <= limits::STUDY_TEXT_BYTES => Ok(text),
        _ => Err(Refusal::bad_input(
            "standard input is not UTF-8 text of at most 1 MiB",
            "give the report there",
        )),
    }
}

impl Engine<'_> {
    /// Records the review on standard input. A review that the study refuses does not replace `review.md`.
    pub(super) fn record_review(&self, args: &ReviewArgs) -> anyhow::Result<Reply> {
        let report = read_input()?;
        let mut project = self.open()?;
        let verb = Verb::RecordReviewReport {
            unit: args.target.unit.clone(),
            cycle: args.cycle,
            report: report.clone(),
        };
        let reply = self.send_from(&mut project, verb, Evidence::Code)?;
        if reply.exit == 0 {
            disk::write_durably(&project.folder.root.join(REVIEW), report.as_bytes())?;
        }
        Ok(reply)
    }

    pub(super) fn record_critics(&self) -> anyhow::Result<Reply> {
        match serde_json::from_str(&read_input()?) {
            Ok(receipt) => self.send(Verb::RecordCriticReceipt { receipt }, Evidence::Reports),
            Err(error) => {
                let why = format!("standard input is not a critics' receipt: {error}");
                let remedy = "give {unit, cycle, artifact_sha256, verdict, critics: [{model_identity, status, verdict}]}";
                Ok(Reply::rejected(4, "critic_receipt_invalid", &why, remedy)
                    .with("missing", [why]))
            }
        }
    }

    pub(super) fn record_spending(&self, args: &SpendingArgs) -> anyhow::Result<Reply> {
        let spent = Spending {
            tokens: args.tokens.unwrap_or_default(),
            cost: args.cost.unwrap_or_default(),
        };
        self.send(Verb::RecordSpending { spent }, Evidence::Reports)
    }
}
