//! A file that several attempts read at once, and that none of them can change unnoticed.
//!
//! Its mode would not stop root or `chmod`, and a unit can set its modification time back. So the file has a
//! [write barrier](write_barrier), which holds a writer up for long enough to stop the attempts.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use crate::mutex::lock;
use crate::os::write_barrier;

/// What is taken off the time for which a writer waits, since the kernel counts that on a coarser clock.
const CLOCK_MARGIN: Duration = Duration::from_secs(1);

/// The longest list of a file's extended attributes that Linux gives.
const ATTRIBUTE_NAMES_BYTES: usize = 64 << 10;

/// A file's ctime, which moves with every change and which no process can set.
pub type Ctime = (i64, i64);

/// Returns the [`Ctime`] of a file.
pub fn ctime_of(found: &Metadata) -> Ctime {
    (found.ctime(), found.ctime_nsec())
}

/// An open file with a write barrier. Dropping it lets writers through.
pub struct GuardedFile {
    file: File,
    pub inode: u64,
    /// The permissions that its readers need.
    mode: u32,
    writers_wait: Duration,
    last_seen: Mutex<LastSeen>,
}

/// What was last known of a [`GuardedFile`].
struct LastSeen {
    /// A time at which no writer had come yet.
    untried_at: Instant,
    /// A ctime that the file had while no writer could have got through.
    ctime: Ctime,
}

impl GuardedFile {
    /// Guards a file that is open for reading, and whose readers need the permissions `mode`.
    pub fn new(file: File, mode: u32) -> io::Result<GuardedFile> {
        let untried_at = Instant::now();
        write_barrier::raise(&file)?;
        let found = file.metadata()?;
        Ok(GuardedFile {
            file,
            inode: found.ino(),
            mode,
            writers_wait: write_barrier::longest_wait().saturating_sub(CLOCK_MARGIN),
            last_seen: Mutex::new(LastSeen {
                untried_at,
                ctime: ctime_of(&found),
            }),
        })
    }

    /// Returns the open file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives the file the permissions that its readers need, and no others.
    fn set_mode(&self) -> io::Result<()> {
        self.file.set_permissions(Permissions::from_mode(self.mode))
    }

    /// Removes what the file's earlier readers may have left on it: extended attributes, an ACL, and another time or mode.
    pub fn reset_attributes(&self) -> io::Result<()> {
        // Only a file that may be written to can lose an attribute.
        self.file.set_permissions(Permissions::from_mode(0o600))?;
        let mut names = vec![0_u8; ATTRIBUTE_NAMES_BYTES];
        let length = rustix::fs::flistxattr(&self.file, &mut names[..]).unwrap_or(0);
        for name in names[..length].split(|byte| *byte == 0) {
            // Those that the system has set, such as a security label, cannot be removed.
            rustix::fs::fremovexattr(&self.file, name).ok();
        }
        self.file.set_modified(SystemTime::now())?;
        self.set_mode()
    }

    /// Whether the file still has the permissions that its readers need.
    pub fn is_usable(&self) -> bool {
        // All units run as the file's owner.
        let needed = self.mode & 0o700;
        let found = self.file.metadata();
        found.is_ok_and(|found| found.mode() & needed == needed)
    }

    /// Whether a process has tried to write to the file, or has taken away a permission that its readers need.
    pub fn is_disturbed(&self) -> bool {
        !self.is_unchanged() || !write_barrier::is_untried(&self.file) || !self.is_usable()
    }

    /// Whether it is certain that the bytes have not changed since the file was guarded. Once a writer has come, that is
    /// known only if this was also asked shortly before.
    pub fn is_unchanged(&self) -> bool {
        let mut last_seen = lock(&self.last_seen);
        let now = Instant::now();
        let Ok(found) = self.file.metadata() else {
            return false;
        };
        let is_untried = write_barrier::is_untried(&self.file);
        if is_untried {
            last_seen.untried_at = now;
        }
        if is_untried || last_seen.untried_at.elapsed() < self.writers_wait {
            last_seen.ctime = ctime_of(&found);
        }
        last_seen.ctime == ctime_of(&found)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;
    use std::os::unix::fs::OpenOptionsExt;

    use super::*;

    #[test]
    fn a_writer_is_held_up_and_a_change_after_its_wait_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model");
        // A process that another test starts could inherit a file that this one opened for writing.
        let made = std::process::Command::new("touch").arg(&path).status();
        assert!(made.unwrap().success());
        let mut guarded = GuardedFile::new(File::open(&path).unwrap(), 0o400).unwrap();
        fs::hard_link(&path, folder.path().join("other name")).unwrap();
        assert!(!guarded.is_disturbed());

        let mut writer = File::options();
        writer.write(true).custom_flags(libc::O_NONBLOCK);
        let refused = writer.open(&path).unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::WouldBlock);
        assert!(guarded.is_disturbed() && guarded.is_unchanged());

        guarded.writers_wait = Duration::ZERO;
        assert!(guarded.is_unchanged());
        let before = ctime_of(&path.metadata().unwrap());
        while ctime_of(&path.metadata().unwrap()) == before {
            guarded.set_mode().unwrap();
        }
        assert!(!guarded.is_unchanged());
    }
}
