//! A container image, as a job pins it and a receipt names it.
//!
//! A name such as `pytorch/pytorch:latest` can stand for other content tomorrow, or on another worker. So the first attempt
//! of a job says what it has found under the name, and all later attempts must run that.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::formats::is_default;

/// The length of an image's name in bytes.
pub const NAME_BYTES: usize = 512;

/// What an image's name stood for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The name that the plan gives.
    pub name: String,
    /// `sha256:` and the hash of its content, as the runtime that first used it counts that.
    pub digest: String,
    /// The name under which a registry serves exactly this content, if one is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
}

impl Image {
    /// Whether each of its parts can be passed to a runtime.
    pub fn is_well_formed(&self) -> bool {
        let mut parts = [&self.name, &self.digest].into_iter().chain(&self.source);
        parts.all(|part| is_name(part))
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.digest)
    }
}

/// Whether `name` can name an image, or an absolute path of one. No runtime takes such a name for a flag.
pub fn is_name(name: &str) -> bool {
    let is_usual = |letter: char| letter.is_ascii_alphanumeric() || "._-/:@+".contains(letter);
    let is_path = name.starts_with('/') && !name.contains(char::is_control);
    let is_reference =
        name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.chars().all(is_usual);
    name.len() <= NAME_BYTES && (is_path || is_reference)
}
