//! The files that a unit's settings name in its working folder: globs, and the checkpoint's folder.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::{Params, template};
use crate::formats::files::InnerPath;

/// Compiles globs in which `*` stops at a `/`, and in which a folder stands for all that it holds.
pub fn globs(patterns: &[String], params: &Params) -> Result<GlobSet, String> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let filled = template::fill(pattern, params, globset::escape);
        let filled = filled.trim_start_matches("./").trim_end_matches('/');
        if pattern.starts_with(['/', '$']) || pattern.split('/').any(|part| part == "..") {
            return Err(format!(
                "`{pattern}` is not inside the working folder: write a relative path"
            ));
        }
        for glob in [filled.to_owned(), format!("{filled}/**")] {
            let glob = GlobBuilder::new(&glob).literal_separator(true).build();
            set.add(glob.map_err(|error| {
                format!("`{pattern}` is not a glob ({}): correct it", error.kind())
            })?);
        }
    }
    set.build()
        .map_err(|error| format!("{error}: use fewer globs"))
}

/// The folder that a unit's `checkpoint` names, relative to its working folder.
pub fn checkpoint_folder(pattern: &str, params: &Params) -> Result<InnerPath, String> {
    let filled = template::fill(pattern, params, str::to_owned);
    let folder = filled.trim_start_matches("./").trim_end_matches('/');
    let is_literal = !pattern.starts_with(['$', '~']) && !pattern.contains('*');
    match folder.parse() {
        Ok(folder) if is_literal => Ok(folder),
        _ => Err(format!(
            "`{filled}` is not one folder inside the working folder: write a relative path, such as `out`"
        )),
    }
}
