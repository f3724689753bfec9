//! Gives each cell its own output folder and its job number, as Hydra's multirun would. A cell is a plain run of
//! the app, which would otherwise get neither.

use std::sync::Arc;

use super::command_line::CommandLine;
use super::config::Config;
use super::{Files, pattern};
use crate::formats::plan::{Axis, Block, Cells, Spec, template};

/// A name such as `j4-run.2`, which Hydra works out in the cell. All attempts of a cell get the same.
const CELL_NAME: &str = "${oc.env:MUSTER_JOB}-${oc.env:MUSTER_UNIT}";
const RUN_FOLDER: &str = "hydra.run.dir";
const SWEEP_FOLDER: &str = "hydra.sweep.dir";
const SWEEP_SUBFOLDER: &str = "hydra.sweep.subdir";
const DEFAULT_RUN_FOLDER: &str = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}";
const DEFAULT_SUBFOLDER: &str = "${hydra.job.num}";
/// The parameter that holds a cell's number, if the app may read that.
pub const JOB_NUMBER: &str = "hydra.job.num";

/// Sets `hydra.run.dir` so that no other cell, of this job or another, writes to the same folder.
pub fn separate_folders(
    line: &mut CommandLine,
    config: Option<&Config>,
    spec: &Spec,
    files: &dyn Files,
) {
    let configured = |key: &str| config?.text(key).map(|text| template::escape(&text));
    let setting = |key: &str| line.value_of(key).or_else(|| configured(key));
    let own_run_folder = setting(RUN_FOLDER);
    let sweep_folder = setting(SWEEP_FOLDER);
    let subfolder = setting(SWEEP_SUBFOLDER).filter(|text| text != DEFAULT_SUBFOLDER);

    let is_asked_for = line.value_of(RUN_FOLDER).is_some() && line.value_of(SWEEP_FOLDER).is_none();
    let is_only_one_given = own_run_folder.is_some() && sweep_folder.is_none();
    let run_folder = own_run_folder.unwrap_or_else(|| DEFAULT_RUN_FOLDER.to_owned());
    let is_wanted = is_asked_for || is_only_one_given || is_collected(&run_folder, spec);
    if is_wanted && is_in_working_folder(&run_folder, files) {
        return;
    }
    if is_asked_for {
        return line.set(RUN_FOLDER, &quoted(&format!("{run_folder}/{CELL_NAME}")));
    }
    // `hydra.run.dir` is about to refer to the sweep's folder, which therefore must not refer back.
    let back_reference = pattern(r"\$\{(hydra[.:]|\.\.)run\.dir\}");
    if let Some(folder) = sweep_folder.filter(|folder| back_reference.is_match(folder)) {
        line.set(
            SWEEP_FOLDER,
            &quoted(&back_reference.replace_all(&folder, regex::NoExpand(&run_folder))),
        );
    }
    match subfolder {
        Some(subfolder) => line.set(
            SWEEP_SUBFOLDER,
            &quoted(&format!("{subfolder}/{CELL_NAME}")),
        ),
        None => line.set(SWEEP_SUBFOLDER, CELL_NAME),
    }
    line.set(RUN_FOLDER, "${hydra.sweep.dir}/${hydra.sweep.subdir}");
}

/// Whether `outputs`, `bulky` or `checkpoint` expects files in this folder.
fn is_collected(folder: &str, spec: &Spec) -> bool {
    let top = |path: &str| {
        path.trim_start_matches("./")
            .split('/')
            .next()
            .map(str::to_owned)
    };
    spec.outputs
        .iter()
        .chain(&spec.bulky)
        .chain(&spec.checkpoint)
        .any(|path| top(path) == top(folder))
}

/// Whether a path surely stays in the working folder, which no two cells share.
fn is_in_working_folder(folder: &str, files: &dyn Files) -> bool {
    let folder = folder.trim_start_matches("./");
    let may_start_elsewhere = folder.starts_with(['/', '~', '$', '{']);
    let mut ends = folder
        .match_indices('/')
        .map(|(at, _)| at)
        .chain([folder.len()]);
    !may_start_elsewhere
        && !folder.split('/').any(|part| part == "..")
        && !ends.any(|end| files.is_link(&folder[..end]))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"\'"))
}

/// Whether the command line, a config or the project's code may read `hydra.job.num` or `hydra.job.id`.
pub fn reads_job_number(line: &CommandLine, files: &dyn Files) -> bool {
    let reference = pattern(r#"\bjob\W{1,4}(get\W{1,2})?(num|id)\b|\$\{hydra:job\}"#);
    let attribute = pattern(r#"[."'](num|id)\b"#);
    let default_subfolder = format!("subdir: {DEFAULT_SUBFOLDER}\n");
    let reads_it = |text: String| {
        reference.is_match(&text.replace(&default_subfolder, ""))
            || (text.contains("HydraConfig") && attribute.is_match(&text))
    };
    // The records that earlier runs have left behind mention every setting.
    let is_record = |path: &str| path.contains(".hydra/") || path.ends_with("multirun.yaml");
    let is_source =
        |path: &&str| (path.ends_with(".py") || path.ends_with(".yaml")) && !is_record(path);
    let sources = files
        .paths()
        .into_iter()
        .filter(is_source)
        .filter_map(|path| files.read(path));
    line.words().into_iter().chain(sources).any(reads_it)
}

/// Gives each cell its number as a parameter. It cannot come from the unit's name, because a result
/// that depends on it must be the same under `reproduce`, and must not be reused for another number.
pub fn number_cells(line: &mut CommandLine, block: &mut Block) {
    if line.value_of(JOB_NUMBER).is_some() {
        return;
    }
    let mut number = "0".to_owned();
    if let Some(cells) = &mut block.cells {
        let keys = cells
            .keys()
            .chain([JOB_NUMBER])
            .map(str::to_owned)
            .collect();
        let row = |cell: u64| {
            cells
                .row(cell)
                .cloned()
                .chain([Some(cell.to_string())])
                .collect()
        };
        let rows = (0..cells.count()).map(row).collect();
        *cells = Arc::new(Cells {
            axes: vec![Axis { keys, rows }],
        });
        number = format!("{{{{{JOB_NUMBER}}}}}");
    }
    line.set(JOB_NUMBER, &number);
    if line.value_of("hydra.job.id").is_none() {
        line.set("hydra.job.id", &number);
    }
}
