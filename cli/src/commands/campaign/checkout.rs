//! `muster campaign checkout`: lays out a candidate's code in a new folder.

use std::path::Path;

use muster_proto::campaign::ROOT;
use muster_proto::campaign::view::View;
use muster_proto::{Hash, Refusal};
use serde_json::json;

use crate::commands::checkout::check_empty;
use crate::commands::{Job, print_result};
use crate::{CommandResult, Global};

pub fn run(global: &Global, job: &Job, dir: &Path, key: Option<&str>) -> CommandResult {
    check_empty(dir)?;
    let client = global.connect()?;
    let view = super::fetch_view(&client, job)?;
    let job = view.job;
    let code = code_of(&view, key.unwrap_or("head")).ok_or_else(|| {
        Refusal::not_found(
            format!("{job} has no candidate with that key and code"),
            "`muster campaign tree` lists them",
        )
    })?;
    std::fs::create_dir_all(dir)?;
    client.save(&client.tree(code)?, None, dir)?;
    let summary = json!({"job": job, "dir": dir.to_string_lossy(), "code": code});
    print_result(global, &summary, || {
        let dir = dir.display();
        Ok(outln!(
            "{dir} has the code {code:.7}\nnext: change it; muster campaign add {job} {dir}"
        )?)
    })
}

fn code_of(view: &View, key: &str) -> Option<Hash> {
    match key {
        "head" => Some(view.head.code),
        "trunk" => Some(view.trunk.last()?.code),
        ROOT => Some(view.segments.last()?.code),
        key => {
            view.candidates
                .iter()
                .find(|node| node.row.key == key)?
                .code
        }
    }
}
