//! Verifies campaigns from a ledger alone: it recomputes their verdicts and compares their scores
//! with the receipts.

use std::collections::{HashMap, VecDeque};

use muster_proto::JobId;
use muster_proto::campaign::{Input, Purpose, Record, Verdict};
use muster_proto::ledger::{self, Entry, Event, Fault};
use muster_proto::receipt::Receipt;
use muster_proto::role::Spending;

use super::search::{Search, WorkKind};
use super::{outcomes, turns, units};

/// A verifier that replays every campaign in a ledger, one entry at a time.
#[derive(Default)]
pub struct CampaignVerifier {
    campaigns: HashMap<JobId, Campaign>,
    /// The number of verdicts that have been verified so far.
    pub verdicts: u64,
}

#[derive(Default)]
struct Campaign {
    search: Option<Search>,
    /// The event and the receipt that made each trial unit done, by unit name.
    done: HashMap<String, (u64, Box<Receipt>)>,
    /// The receipts of turns that no move has counted yet, oldest first.
    uncounted: VecDeque<TurnReceipt>,
}

/// What a receipt of a proposer's or a director's turn says.
struct TurnReceipt {
    event: u64,
    unit: String,
    is_done: bool,
    spent: Spending,
}

impl CampaignVerifier {
    /// Every line of a ledger that the verifier needs has one of these texts, so others can be skipped.
    pub const MARKS: [&str; 4] = ["\"steered\"", "\"trial-", "\"propose-", "\"direct-"];

    /// Returns the number of campaigns seen so far.
    pub fn campaigns(&self) -> usize {
        self.campaigns.len()
    }

    /// Checks the next ledger entry. It fails if a recorded verdict or score does not follow from
    /// the earlier entries.
    pub fn check_entry(&mut self, Entry { seq, event, .. }: Entry) -> Result<(), Fault> {
        match event {
            Event::Receipt {
                verdict, receipt, ..
            } => {
                if let Some(campaign) = self.campaigns.get_mut(&receipt.job) {
                    campaign.note_receipt(seq, verdict == ledger::Verdict::Done, receipt);
                }
            }
            Event::Steered { job, steering, .. } => {
                let Some(record) = steering.campaign else {
                    return Ok(());
                };
                self.campaigns
                    .entry(job)
                    .or_default()
                    .take(&record)
                    .map_err(|why| Fault {
                        seq,
                        what: format!("in the campaign {job}, {why}"),
                    })?;
                self.verdicts += record.verdicts.len() as u64;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Campaign {
    /// Keeps what later moves are compared with.
    fn note_receipt(&mut self, event: u64, is_done: bool, receipt: Box<Receipt>) {
        let unit = receipt.unit.clone();
        if self
            .search
            .as_ref()
            .is_some_and(|search| units::is_turn(search, &unit))
        {
            let spent = turns::spending_in(&receipt);
            self.uncounted.push_back(TurnReceipt {
                event,
                unit,
                is_done,
                spent,
            });
        } else if is_done && unit.starts_with("trial-") {
            self.done.insert(unit, (event, receipt));
        }
    }

    /// Checks that each receipt of a turn is counted as it is, with none left out, and that a turn
    /// does not end before its own receipt is counted.
    fn check_spending(&mut self, input: &Input) -> Result<(), String> {
        let (work, failed_in) = match input {
            Input::Spent { receipt, spent } => {
                return match self.uncounted.pop_front() {
                    Some(due) if due.event == *receipt && due.spent == *spent => Ok(()),
                    Some(due) => Err(format!(
                        "what {} has spent is not counted as its receipt has it",
                        due.unit
                    )),
                    None => Err(format!(
                        "event {receipt} is counted, and is no receipt of a turn"
                    )),
                };
            }
            Input::Proposed { work, .. } | Input::Directed { work, .. } => (*work, None),
            Input::Failed { work, run, .. } => (*work, run.receipt),
            _ => return Ok(()),
        };
        // The release that began a campaign under version 1 counted no spending.
        let counts =
            |search: &&Search| !search.follows_version_1() && work < search.work_items.len();
        let Some(search) = self.search.as_ref().filter(counts) else {
            return Ok(());
        };
        let unit = units::name(search, work);
        let has_succeeded = !matches!(input, Input::Failed { .. });
        let ends_the_turn = |it: &TurnReceipt| {
            it.unit == unit && ((has_succeeded && it.is_done) || failed_in == Some(it.event))
        };
        if self.uncounted.iter().any(ends_the_turn) {
            return Err(format!("what {unit} has spent is not counted"));
        }
        Ok(())
    }

    fn take(&mut self, record: &Record) -> Result<(), String> {
        let known = self
            .search
            .as_ref()
            .map_or(0, |search| search.verdicts.len());
        for input in &record.inputs {
            self.check_score(input)?;
            self.check_spending(input)?;
            match &mut self.search {
                Some(search) => search.apply(input),
                None => Search::begin(input).map(|begun| self.search = Some(begun)),
            }
            .map_err(|refusal| refusal.message)?;
        }
        // Its words are left out, since their last digits may differ between machines.
        let essentials =
            |verdict: &Verdict| (verdict.ruling, verdict.keys.clone(), verdict.trials.clone());
        let due = self
            .search
            .as_ref()
            .map_or(&[][..], |search| &search.verdicts[known..]);
        let show = |verdict: Option<&Verdict>| {
            verdict.map_or("nothing".to_owned(), |it| format!("`{it}`"))
        };
        match (0..due.len().max(record.verdicts.len())).find(|&index| {
            due.get(index).map(essentials) != record.verdicts.get(index).map(essentials)
        }) {
            Some(index) => Err(format!(
                "the ledger has {}, where its rules give {}",
                show(record.verdicts.get(index)),
                show(due.get(index))
            )),
            None => Ok(()),
        }
    }

    /// Checks that a score is the one in the trial's own receipt, for the same code and seed, and
    /// that a trial with a score is not recorded as a crash.
    fn check_score(&self, input: &Input) -> Result<(), String> {
        let (Some(search), Input::Measured { work, run, .. } | Input::Failed { work, run, .. }) =
            (&self.search, input)
        else {
            return Ok(());
        };
        let Some((item, WorkKind::Trial { purpose, seed, .. })) =
            search.work_items.get(*work).map(|item| (item, item.kind))
        else {
            return Ok(());
        };
        let version = &search.versions[item.version];
        let own = format!("{}.0", units::name(search, *work));
        let rig = search.segments[version.segment].harness;
        let scorer = if rig.has_score && purpose != Purpose::Holdout {
            format!("{}.0", units::score_name(*work))
        } else {
            own.clone()
        };
        let is_of_this_trial = |(_, receipt): &(u64, Box<Receipt>)| {
            receipt.params.get("seed") == Some(&seed.to_string())
                && (purpose == Purpose::Holdout || receipt.snapshot == Some(version.code))
        };
        let found = self.done.get(&scorer).and_then(|(event, receipt)| {
            Some((
                Some(*event),
                receipt.metrics.get(&search.rules.metric)?.finite()?,
            ))
        });
        let receipts = [&own, &scorer].map(|unit| self.done.get(unit));
        let receipts: Vec<&Receipt> = receipts
            .into_iter()
            .flatten()
            .map(|(_, it)| &**it)
            .collect();
        let names = match purpose {
            Purpose::Holdout => &[][..],
            _ => &search.rules.secondary,
        };
        let secondary = outcomes::secondary_metrics(names, &receipts);
        match input {
            Input::Measured { value, .. }
                if found != Some((run.receipt, *value))
                    || !self.done.get(&own).is_some_and(is_of_this_trial) =>
            {
                Err(format!("the score {value} of {own} is not in its receipt"))
            }
            Input::Measured { .. } if secondary.as_ref() != Ok(&run.secondary) => Err(format!(
                "the secondary metrics of {own} are not those in its receipt"
            )),
            Input::Failed { .. }
                if found.is_some() && secondary.is_ok() && !rig.requires_outputs =>
            {
                Err(format!(
                    "{own} is called a crash, and its receipt has a score"
                ))
            }
            _ => Ok(()),
        }
    }
}
