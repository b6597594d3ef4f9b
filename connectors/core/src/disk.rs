//! Provides file operations for the connectors that store data on the local disk.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Returns a canonical form that is the same for every spelling of a path, whether or not the path exists yet.
pub fn path_identity(path: &Path) -> String {
    let path = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into());
    let canonical = path
        .ancestors()
        .find_map(|ancestor| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?)));
    canonical.unwrap_or(path).components().collect::<PathBuf>().display().to_string()
}

/// The folders that a target had to create, which are removed if the run fails.
pub struct CreatedFolders(Vec<PathBuf>);

impl CreatedFolders {
    pub fn up_to(folder: &Path) -> Result<Self> {
        let missing = folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists());
        let created = Self(missing.map(Path::to_owned).collect());
        std::fs::create_dir_all(folder).map_err(|cause| {
            created.remove();
            Error::io(format_args!("make the folder {}", folder.display()), &cause)
        })?;
        Ok(created)
    }

    /// Keeps any folder that is not empty, because someone else may be using it.
    pub fn remove(&self) {
        self.0.iter().for_each(|folder| drop(std::fs::remove_dir(folder)));
    }
}

/// Flushes a file, or a folder's entries, to disk so that they survive a power cut.
pub fn sync(path: &Path) -> Result<()> {
    if cfg!(windows) && path.is_dir() {
        return Ok(());
    }
    let file = std::fs::File::options().read(true).write(cfg!(windows)).open(path);
    file.and_then(|file| file.sync_all()).map_err(|cause| Error::io(format_args!("save {}", path.display()), &cause))
}

/// Acquires a lock that lasts until the returned file is closed or the process ends.
pub fn lock_file(path: &Path) -> Result<std::fs::File> {
    let failed = |cause| Error::io(format_args!("write to {}", path.display()), &cause);
    let file = std::fs::File::options().create(true).truncate(false).write(true).open(path).map_err(failed)?;
    match file.try_lock() {
        // The holder removes the file when it is done; a lock on a removed file guards nothing.
        Ok(()) if path.exists() => Ok(file),
        Ok(()) | Err(std::fs::TryLockError::WouldBlock) => Err(crate::error::target_is_busy()),
        Err(std::fs::TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

/// Fills `bytes` from the offset `start`, so that several threads can read one file at once.
pub fn read_at(file: &std::fs::File, bytes: &mut [u8], start: u64) -> std::io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, bytes, start);
    #[cfg(windows)]
    match std::os::windows::fs::FileExt::seek_read(file, bytes, start)? {
        count if count == bytes.len() => Ok(()),
        _ => Err(std::io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Creates an unnamed temporary file, which is deleted when it is closed.
pub fn scratch_file(folder: &Path) -> Result<std::fs::File> {
    tempfile::tempfile_in(folder)
        .map_err(|cause| Error::io(format_args!("make a file in {}", folder.display()), &cause))
}
