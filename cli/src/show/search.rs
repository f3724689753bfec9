//! Prints what an adaptive search has found: its best cell, or its leaders with their results on fresh seeds.

use std::io;

use muster_proto::api::JobStatus;
use muster_proto::plan::Objective;
use muster_proto::search::{Confirmed, Leader, SEED_KEY, Search};

use super::{Table, number, pairs, plain};

/// Prints the findings of a job's search, if it has one.
pub fn print(status: &JobStatus) -> io::Result<()> {
    let (Some(search), Some(objective)) = (&status.search, &status.objective) else {
        return Ok(());
    };
    if let Some(reason) = &search.reason {
        outln!("\nthe search has ended early: {}", plain(reason))?;
    }
    match search.leaders.first() {
        None => Ok(()),
        Some(_) if search.confirms => print_confirmed(&search.leaders, objective),
        Some(best) => outln!(
            "\nbest: {} with {}={} ({})",
            best.unit,
            plain(&objective.metric),
            number(best.value),
            plain(&pairs(&best.params))
        ),
    }
}

fn print_confirmed(leaders: &[Leader], objective: &Objective) -> io::Result<()> {
    let in_search = format!("{} in the search", objective.metric);
    let on_seeds = "on fresh seeds (95%)";
    let mut table = Table::new(["leader", &in_search, on_seeds, "seeds", "parameters"]);
    let mut best: Option<(&Leader, f64)> = None;
    let mut is_complete = true;
    for leader in leaders {
        let confirmed = leader.confirmed.clone().unwrap_or_default();
        is_complete &= confirmed.n == confirmed.seeds;
        if let Some(mean) = confirmed.mean
            && best.is_none_or(|(_, best)| objective.goal.beats(mean, best))
        {
            best = Some((leader, mean));
        }
        table.row([
            leader.unit.clone(),
            number(leader.value),
            mean_with_interval(&confirmed),
            format!("{} of {}", confirmed.n, confirmed.seeds),
            pairs(leader.params.iter().filter(|(key, _)| *key != SEED_KEY)),
        ]);
    }
    outln!()?;
    table.print()?;
    match best {
        Some((best, _)) if is_complete => outln!("best on fresh seeds: {}", best.unit),
        _ => Ok(()),
    }
}

fn mean_with_interval(confirmed: &Confirmed) -> String {
    match (confirmed.mean, confirmed.ci95) {
        (Some(mean), Some(half)) => format!("{} ± {}", number(mean), number(half)),
        (Some(mean), None) => number(mean),
        (None, _) => String::new(),
    }
}

/// Says why a dry run shows cells that have no parameters.
pub fn note_on_dry_run(search: &Search) -> Option<String> {
    (!search.space.dimensions.is_empty()).then(|| {
        format!(
            "the first cells of `{}` are drawn at random; the others get their values as results for `{}` arrive",
            search.unit, search.objective.metric
        )
    })
}
