//! `muster hosts list`: shows each host as the pool sees it. It connects to none of them.

use std::path::Path;

use muster_client::Client;
use muster_proto::{Refusal, WorkerName};
use serde::Serialize;

use super::record::{self, Host};
use crate::commands::print_result;
use crate::show::{self, Table};
use crate::{CommandResult, Global};

#[derive(Serialize)]
pub struct Row {
    worker: WorkerName,
    host: String,
    state: String,
    version: Option<String>,
    running: u32,
    home: String,
    tunnel: bool,
    tunnel_error: Option<String>,
    starts_at_boot: bool,
}

/// Describes these hosts. One whose worker the pool does not know is `absent`.
pub fn rows(client: &Client, root: &Path, hosts: Vec<Host>) -> Result<Vec<Row>, Refusal> {
    let workers = client.workers()?;
    let describe = |host: Host| {
        let worker = workers.iter().find(|row| row.name == host.worker);
        Row {
            state: match worker {
                None => "absent".to_owned(),
                Some(row) if row.stopped => "stopped".to_owned(),
                Some(row) => row.state.to_string(),
            },
            version: worker.map(|row| row.machine.version.clone()),
            running: worker.map_or(0, |row| row.running),
            tunnel_error: host.tunnel_error(root),
            worker: host.worker,
            host: host.host,
            home: host.home,
            tunnel: host.tunnel,
            starts_at_boot: host.starts_at_boot,
        }
    };
    Ok(hosts.into_iter().map(describe).collect())
}

pub fn run(global: &Global, root: &Path) -> CommandResult {
    let rows = rows(&global.connect()?, root, record::all(root)?)?;
    print_result(global, &rows, || {
        if rows.is_empty() {
            return Ok(outln!(
                "no host yet; `muster hosts add HOST` makes a worker of a machine that ssh reaches"
            )?);
        }
        let mut table = Table::new([
            "worker", "host", "state", "version", "running", "link", "at boot", "home",
        ]);
        for row in &rows {
            let link = match (row.tunnel, &row.tunnel_error) {
                (false, _) => "direct",
                (true, None) => "tunnel",
                (true, Some(_)) => "tunnel, down",
            };
            table.row([
                row.worker.to_string(),
                row.host.clone(),
                row.state.clone(),
                show::or_empty(row.version.as_ref()),
                row.running.to_string(),
                link.to_owned(),
                if row.starts_at_boot { "cron" } else { "no" }.to_owned(),
                row.home.clone(),
            ]);
        }
        table.print()?;
        show::notes(rows.iter().filter_map(|row| {
            let error = row.tunnel_error.as_ref()?;
            Some(format!("the tunnel of {} is down: {error}", row.worker))
        }));
        Ok(())
    })
}
