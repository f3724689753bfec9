//! Recognises files that hold credentials, so that they are not uploaded unnoticed.

use std::path::Path;

const NAMES: &[&str] = &[
    ".env",
    ".envrc",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".s3cfg",
    "_netrc",
    "credentials",
    "credentials.json",
    "kaggle.json",
    "stored_tokens",
];
/// Where tools keep their credentials below a home folder.
const FOLDERS: &[&str] = &[".aws", ".azure", ".docker", ".gnupg", ".kube", ".ssh"];
/// `.env.example` and its like show what to fill in, and hold no values.
const TEMPLATES: &[&str] = &[".dist", ".example", ".sample", ".template"];
/// The kinds of file that are opened to look for a private key. So are files with no extension.
const KEY_EXTENSIONS: &[&str] = &["asc", "json", "key", "p8", "pem"];
/// No key is longer or shorter than this.
const KEY_BYTES: std::ops::Range<u64> = 64..16 << 10;

/// Whether the file at `path`, of `size` bytes, is a `.env`, a tool's login or a private key.
pub fn is_credential_file(path: &Path, size: u64) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = path
        .parent()
        .and_then(Path::file_name)
        .unwrap_or_default()
        .to_string_lossy();
    let is_env_file = (name.starts_with(".env.") || name.ends_with(".env"))
        && !TEMPLATES.iter().any(|it| name.contains(it));
    let is_hub_token = name == "token" && folder.ends_with("huggingface");
    let has_the_name =
        is_env_file || is_hub_token || NAMES.contains(&&*name) || FOLDERS.contains(&&*folder);
    size > 0 && (has_the_name || (KEY_BYTES.contains(&size) && holds_a_private_key(path)))
}

fn holds_a_private_key(path: &Path) -> bool {
    let could = path
        .extension()
        .is_none_or(|extension| KEY_EXTENSIONS.iter().any(|it| extension == *it));
    let has_header = |bytes: Vec<u8>| {
        [&b"PRIVATE KEY-----"[..], b"PRIVATE KEY BLOCK-----"]
            .iter()
            .any(|it| memchr::memmem::find(&bytes, it).is_some())
    };
    could && std::fs::read(path).is_ok_and(has_header)
}
