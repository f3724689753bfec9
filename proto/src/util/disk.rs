//! Private folders, durable writes and lock files, as the coordinator, the worker and the CLI use
//! them in a home.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

/// Makes a folder that only its owner can enter.
pub fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes the latest change to the entries of `path`'s folder survive a power loss.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
}

/// Replaces a private file, so that even after a power loss it is whole: the old one or the new.
pub fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Two threads may write one file at once, and each needs a draft of its own.
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_extension(format!("draft{}-{number}", std::process::id()));
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)?;
    let written = file
        .write_all(bytes)
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, path));
    if let Err(error) = written {
        // The failed write is what the caller must hear of, even if its draft cannot be removed.
        fs::remove_file(&draft).ok();
        return Err(error);
    }
    sync_parent(path)
}

/// Treats a file that is not there as no error.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Locks `path` for as long as the returned file is open, and writes this process's id into it.
/// Gives nothing if another process has the lock.
pub fn lock(path: &Path) -> io::Result<Option<File>> {
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    // `lock_holder` takes the lock for a moment.
    for _ in 0..5 {
        match file.try_lock() {
            Ok(()) => {
                file.set_len(0)?;
                write!(file, "{}", std::process::id())?;
                return Ok(Some(file));
            }
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(std::time::Duration::from_millis(10))
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(None)
}

/// The process that has the lock on `path`, or 0 if it has not written its id yet.
pub fn lock_holder(path: &Path) -> Option<u32> {
    let is_locked = matches!(
        File::open(path).ok()?.try_lock_shared(),
        Err(TryLockError::WouldBlock)
    );
    is_locked.then(|| {
        fs::read_to_string(path)
            .ok()
            .and_then(|pid| pid.parse().ok())
            .unwrap_or(0)
    })
}

/// The binary that this process runs. On Linux that holds even after an upgrade has replaced its file.
pub fn own_program() -> std::path::PathBuf {
    if cfg!(target_os = "linux") {
        format!("/proc/{}/exe", std::process::id()).into()
    } else {
        std::env::current_exe().unwrap_or_else(|_| "muster".into())
    }
}
