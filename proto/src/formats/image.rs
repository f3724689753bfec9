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
    fault_of_name(name).is_none()
}

/// Says what keeps `name` from naming an image.
pub fn fault_of_name(name: &str) -> Option<String> {
    let is_path = name.starts_with('/');
    let is_allowed = |letter: &char| {
        letter.is_ascii_alphanumeric()
            || "._-/:@+".contains(*letter)
            || (is_path && !letter.is_control())
    };
    let Some(first) = name.chars().next() else {
        return Some("the image's name is empty".to_owned());
    };
    if name.len() > NAME_BYTES {
        return Some(format!("the image's name exceeds {NAME_BYTES} bytes"));
    }
    let fault = if !is_path && name.contains("{{") {
        "cannot hold a {{parameter}}".to_owned()
    } else if matches!(first, '.' | '~') {
        "is a path, which must be absolute".to_owned()
    } else if let Some(letter) = name.chars().find(|letter| !is_allowed(letter)) {
        format!("cannot hold the character {letter:?}")
    } else if !is_path && !first.is_ascii_alphanumeric() {
        format!("cannot begin with {first:?}")
    } else {
        return None;
    };
    Some(format!("the image {name:?} {fault}"))
}

/// Whether `name` ends in a digest, so that it stands for the same content on every worker and at any time.
pub fn is_named_by_digest(name: &str) -> bool {
    let digest = name.rsplit_once("@sha256:").map(|(_, digest)| digest);
    !name.starts_with('/') && digest.is_some_and(|digest| digest.parse::<crate::Hash>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_digest_of_a_registrys_image_fixes_its_content() {
        let digest = "ab".repeat(32);
        assert!(is_named_by_digest(&format!("lab/tiny@sha256:{digest}")));
        assert!(!is_named_by_digest(&format!(
            "/images/tiny@sha256:{digest}"
        )));
        assert!(!is_named_by_digest("lab/tiny@sha256:ab"));
        assert!(!is_named_by_digest("lab/tiny:1.0"));
    }
}
