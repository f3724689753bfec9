//! Prints what an adaptive search has found: its best cell, or its leaders with their results on fresh seeds.

use std::io;

use muster_client::Client;
use muster_proto::api::{JobState, JobStatus, UnitRow, UnitState};
use muster_proto::plan::Objective;
use muster_proto::search::{Confirmed, Leader, SEED_KEY, Search, SearchSummary};

use super::{Table, notes, number, pairs, plain};

/// Prints the findings of a job's search, if it has one.
pub fn print(client: &Client, status: &JobStatus) -> anyhow::Result<()> {
    let (Some(search), Some(objective)) = (&status.search, &status.objective) else {
        return Ok(());
    };
    if let Some(reason) = &search.reason {
        outln!("\nthe search has ended early: {}", plain(reason))?;
    }
    let has_stopped = status.state != JobState::Running && status.held.is_none();
    let is_over = search.confirms || has_stopped;
    match search.leaders.first() {
        None if is_over => print_lack_of_values(search, objective),
        None => Ok(()),
        Some(_) if search.confirms => print_confirmed(&search.leaders, objective),
        Some(best) => outln!(
            "\nbest: {} with {}={} ({})",
            best.unit,
            plain(&objective.metric),
            number(best.value),
            plain(&pairs(&best.params))
        ),
    }?;
    if is_over && !search.leaders.is_empty() {
        let query = [
            ("unit", Some(search.unit.clone())),
            ("state", Some(UnitState::Done.to_string())),
        ];
        let done: Vec<UnitRow> = client.get(&format!("/jobs/{}/units", status.job), &query)?;
        notes(note_on_equal_cells(&done, &objective.metric));
        notes(note_on_equal_seeds(&search.leaders, &objective.metric));
    }
    Ok(())
}

fn print_lack_of_values(search: &SearchSummary, objective: &Objective) -> io::Result<()> {
    let nothing_to_confirm = if search.confirms {
        ", and nothing to confirm"
    } else {
        ""
    };
    outln!(
        "\nno cell of {} is done with a finite value of `{}`, so there is no best cell{nothing_to_confirm}",
        search.unit,
        plain(&objective.metric)
    )
}

/// Returns a note if cells with different parameters all have one value.
fn note_on_equal_cells(done: &[UnitRow], metric: &str) -> Option<String> {
    let value_of = |row: &UnitRow| row.metrics.get(metric)?.finite();
    let (first, others) = done.split_first()?;
    let value = value_of(first)?;
    if others.iter().any(|row| value_of(row) != Some(value)) {
        return None;
    }
    let varies = |key: &&String| {
        others
            .iter()
            .any(|row| row.params.get(*key) != first.params.get(*key))
    };
    let key = first.params.keys().find(varies)?;
    Some(format!(
        "all {} cells that are done have {}={}; the command may not use its parameters, such as {{{{{}}}}}",
        done.len(),
        plain(metric),
        number(value),
        plain(key)
    ))
}

/// Returns a note if no leader's value changes with its seed.
fn note_on_equal_seeds(leaders: &[Leader], metric: &str) -> Option<String> {
    let is_constant = |leader: &Leader| leader.confirmed.as_ref().is_some_and(has_no_spread);
    leaders.iter().all(is_constant).then(|| {
        format!(
            "every seed gave the same `{}`, so ± 0 says nothing about noise; \
             the program may not take its seed from {{{{{SEED_KEY}}}}} or $MUSTER_SEED",
            plain(metric)
        )
    })
}

/// Whether several runs gave one value. Rounding can leave a trace of spread among equal values.
fn has_no_spread(confirmed: &Confirmed) -> bool {
    let interval = confirmed.mean.zip(confirmed.ci95);
    interval.is_some_and(|(mean, half)| half <= mean.abs() * 1e-14)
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
        (Some(mean), _) if has_no_spread(confirmed) => format!("{} ± 0", number(mean)),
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
