//! Makes a `setup` environment independent of the project code that `setup` installed into it.
//!
//! An environment outlives the snapshot from which it was made, so it must hold none of that snapshot's code.
//! Every install of the project is made an editable one, which leads to the folder in which `setup` ran.
//! That folder keeps only what `setup` built, and a unit's Python takes the rest from the unit's own snapshot.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use muster_proto::Hash;
use muster_proto::disk::if_found;
use muster_proto::files::Tree;

use super::python::START_LINE;
use crate::storage::folders::{self, is_inside};

/// The name of the .pth file that is added to the environment. Python reads .pth files in the order
/// of their names, and this one must follow those of editable installs.
const PATH_FILE: &str = "zz_muster.pth";

/// Takes the files of `snapshot` out of the environment `env` and out of `code`, where `setup` ran.
pub fn detach(env: &Path, code: &Path, snapshot: &Tree) -> io::Result<()> {
    for site_packages in entries(&env.join("lib"))
        .map(|python| python.join("site-packages"))
        .filter(|folder| folder.is_dir() && is_inside(env, &folder.join(PATH_FILE)))
    {
        let mut roots = BTreeSet::new();
        for metadata in entries(&site_packages).filter(|entry| is_plain_install_from(code, entry)) {
            if let Some(root) = make_editable(&site_packages, &metadata, code, snapshot)? {
                roots.insert(root);
            }
        }
        let lines: String = roots
            .iter()
            .map(|root| format!("{}\n", root.display()))
            .collect();
        folders::remove(&site_packages.join(PATH_FILE))?;
        fs::write(
            site_packages.join(PATH_FILE),
            format!("{lines}{START_LINE}\n"),
        )?;
    }
    // `setup` may have removed a file, or put a folder or a link in its place.
    for file in &snapshot.files {
        let place = code.join(&file.path);
        if is_inside(code, &place) {
            fs::remove_file(place).ok();
        }
    }
    Ok(())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Whether a .dist-info folder says that its package was copied from `code`. pip and uv record that (PEP 610).
fn is_plain_install_from(code: &Path, metadata: &Path) -> bool {
    let Ok(bytes) = fs::read(metadata.join("direct_url.json")) else {
        return false;
    };
    let origin: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let url = percent_encoding::percent_decode_str(origin["url"].as_str().unwrap_or_default())
        .decode_utf8_lossy();
    let is_from_code = url
        .strip_prefix("file://")
        .is_some_and(|path| Path::new(path).starts_with(code));
    is_from_code && origin["dir_info"]["editable"] != true
}

/// Removes the installed copies of the snapshot's files. Returns the folder in `code` that they came from.
fn make_editable(
    site_packages: &Path,
    metadata: &Path,
    code: &Path,
    snapshot: &Tree,
) -> io::Result<Option<PathBuf>> {
    let mut installed = installed_files(metadata)?;
    installed.retain(|path| is_inside(site_packages, &site_packages.join(path)));

    let mut by_content = HashMap::<Hash, Vec<&str>>::new();
    for file in &snapshot.files {
        let paths = by_content.entry(file.sha256).or_default();
        paths.push(file.path.as_str());
    }
    // For an installed file that is a copy: what stands before its path in the snapshot, such as `src/`.
    let prefix_of = |path: &String| {
        let (hash, _) = fs::File::open(site_packages.join(path))
            .and_then(Hash::of_reader)
            .ok()?;
        let prefixes = by_content
            .get(&hash)?
            .iter()
            .filter_map(|source| source.strip_suffix(path.as_str()));
        prefixes
            .filter(|prefix| prefix.is_empty() || prefix.ends_with('/'))
            .min_by_key(|prefix| prefix.len())
    };
    let prefixes: Vec<Option<&str>> = installed.iter().map(prefix_of).collect();
    let of_a_module = installed
        .iter()
        .zip(&prefixes)
        .filter(|(path, _)| path.ends_with(".py"));
    let Some(prefix) = of_a_module.filter_map(|(_, prefix)| *prefix).next() else {
        return Ok(None);
    };

    let root = code.join(prefix);
    for (path, own_prefix) in installed.iter().zip(&prefixes) {
        let built = root.join(path);
        if *own_prefix == Some(prefix) {
            if_found(fs::remove_file(site_packages.join(path)))?;
        } else if !built.exists()
            && built.parent().is_some_and(Path::is_dir)
            && is_inside(code, &built)
        {
            // What the build made, such as a compiled extension, is looked for beside its sources.
            std::os::unix::fs::symlink(site_packages.join(path), built)?;
        }
    }
    Ok(Some(root))
}

/// Returns the files of a package, as the `RECORD` in its .dist-info folder lists them.
fn installed_files(metadata: &Path) -> io::Result<Vec<String>> {
    let record = fs::read(metadata.join("RECORD"))?;
    let rows = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(&record[..])
        .into_records();
    let is_package_file = |path: &String| {
        !path.starts_with(['.', '/']) && !path.contains(".dist-info/") && !path.ends_with(".pyc")
    };
    let installed: Vec<String> = rows
        .flatten()
        .filter_map(|row| row.get(0).map(str::to_owned))
        .filter(is_package_file)
        .collect();
    Ok(installed)
}
