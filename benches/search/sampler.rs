//! Lets `compare.py` drive the search's sampler, with one command on each line of standard input.
//!
//! `plan JSON` begins a search. `ask` prints the next cell's parameters. `tell CELL LOSS` ends a cell.

use std::error::Error;

use muster_engine::search::{Sampler, Standing, Trial};
use muster_proto::plan::{self, Options, Plan, document};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn read_plan(json: &str) -> Result<Plan> {
    let options = Options {
        default_name: "bench".to_owned(),
        ..Options::default()
    };
    let loaded = document::parse(json.as_bytes(), true).and_then(|it| plan::resolve(&it, &options));
    Ok(loaded.map_err(|error| error.message)?.plan)
}

/// The next cell has its values in the plan, or else gets them from the sampler.
fn ask(plan: &Plan, trials: &mut Vec<Trial>) -> Result<()> {
    let search = plan.search.as_ref().ok_or("the plan has no search")?;
    let cells = plan.units[0].cells.as_ref().ok_or("it has no matrix")?;
    let planned: Option<Vec<String>> = cells.row(trials.len() as u64).cloned().collect();
    let point = planned
        .or_else(|| Sampler::new(&search.space, search.seed).draw(trials))
        .ok_or("no point is left")?;
    println!(
        "{}",
        serde_json::to_string(&search.space.params(point.clone()))?
    );
    trials.push(Trial {
        point,
        standing: Standing::Running,
    });
    Ok(())
}

fn main() -> Result<()> {
    let mut plan = None;
    let mut trials: Vec<Trial> = Vec::new();
    for line in std::io::stdin().lines() {
        match line?.split_once(' ') {
            Some(("plan", json)) => {
                plan = Some(read_plan(json)?);
                trials.clear();
            }
            Some(("tell", result)) => {
                let (cell, loss) = result.split_once(' ').ok_or("there is no loss")?;
                trials[cell.parse::<usize>()?].standing = Standing::Done(loss.parse()?);
            }
            _ => ask(plan.as_ref().ok_or("there is no plan")?, &mut trials)?,
        }
    }
    Ok(())
}
