//! `muster engine stand-in`: writes the script that takes the place of AutoResearch's engine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Context;
use muster_proto::disk;
use muster_proto::study::by_hand::Reply;
use serde_json::json;

const SCRIPT: &str = include_str!("stand_in.py");
const FILE_NAME: &str = "ar-workflow-engine.py";
/// The start of the script's line that names the binary. It also tells a stand-in from another script.
const BINARY_LINE: &str = "WRITTEN_BY = ";

#[derive(clap::Args)]
#[command(after_help = "Example:
  muster engine stand-in AutoResearch/ar-runtime/scripts")]
pub struct Args {
    /// The file to write, or the folder that has ar-workflow-engine.py. A script that is there is kept as NAME.orig
    path: PathBuf,
}

/// Writes the script, which starts this binary.
pub fn write(args: &Args) -> anyhow::Result<Reply> {
    let path = if args.path.is_dir() {
        args.path.join(FILE_NAME)
    } else {
        args.path.clone()
    };
    let binary = json!(std::env::current_exe()?.to_string_lossy());
    let script = SCRIPT.replace(
        &format!("{BINARY_LINE}\"muster\""),
        &format!("{BINARY_LINE}{binary}"),
    );
    let mut kept = None;
    if let Some(there) = disk::if_found(fs::read(&path))?
        && !String::from_utf8_lossy(&there).contains(BINARY_LINE)
    {
        let mut original = path.clone().into_os_string();
        original.push(".orig");
        while fs::exists(&original)? {
            original.push(".orig");
        }
        fs::rename(&path, &original)?;
        kept = Some(original.to_string_lossy().into_owned());
    }
    fs::write(&path, script).with_context(|| format!("cannot write {}", path.display()))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    Ok(Reply::new("ok")
        .with("script", path.to_string_lossy())
        .with("original", kept))
}
