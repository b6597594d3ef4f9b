//! Parses a local path or an object store's URL, and opens the store behind it.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path as StorePath;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use veilflow_connectors::disk::path_identity;
use veilflow_connectors::{Diagnostic, Environment, Error, Result};

use crate::clouds;

#[derive(Clone)]
pub enum StoreLocation {
    Local(PathBuf),
    Cloud {
        /// The scheme and the bucket.
        bucket: String,
        path: String,
        variables: Arc<HashMap<String, String>>,
    },
}

impl StoreLocation {
    pub fn parse(url: &str, environment: &Environment) -> Result<Self> {
        let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !scheme.eq_ignore_ascii_case("file"))
        else {
            return environment.path(url, "file").map(Self::Local);
        };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty()
            || bucket.contains(':')
            || rest.contains('?')
            || bucket.contains('@') && !scheme.starts_with("abfs")
        {
            let help = format!("write {scheme}://bucket/folder, and give credentials in the environment");
            return Err(Error::new("the URL must have a bucket and a path, and nothing else", help));
        }
        let bucket = format!("{}://{bucket}", scheme.to_lowercase());
        let variables = environment.variables.clone().into();
        Ok(Self::Cloud { bucket, path: path.trim_matches('/').into(), variables })
    }

    /// The path from the root of the bucket or the file system.
    pub fn path(&self) -> String {
        match self {
            Self::Local(path) => path_identity(path),
            Self::Cloud { path, .. } => path.clone(),
        }
    }

    pub fn with_path(&self, change: impl FnOnce(&Path) -> PathBuf) -> Self {
        match self.clone() {
            Self::Local(path) => Self::Local(change(&path)),
            Self::Cloud { bucket, path, variables } => {
                Self::Cloud { bucket, path: change(path.as_ref()).to_string_lossy().replace('\\', "/"), variables }
            }
        }
    }

    pub fn replacing(&self, word: &str, text: &str) -> Self {
        self.with_path(|path| path.to_str().map_or_else(|| path.into(), |path| path.replace(word, text).into()))
    }

    pub fn join(&self, name: &str) -> Self {
        self.with_path(|path| path.join(name))
    }

    pub fn parent(&self) -> Self {
        self.with_path(|path| path.parent().unwrap_or(path).into())
    }

    pub fn name(&self) -> &str {
        let path = match self {
            Self::Local(path) => path,
            Self::Cloud { path, .. } => Path::new(path),
        };
        path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The folder for the private files from which this file is put together.
    pub fn scratch_folder(&self) -> PathBuf {
        match self.parent() {
            Self::Local(folder) => Path::new(".").join(folder).components().collect(),
            Self::Cloud { .. } => tempfile::env::temp_dir(),
        }
    }

    pub fn is_local_folder(&self) -> bool {
        matches!(self, Self::Local(path) if path.is_dir())
    }

    /// Warns that a store is untested. S3 was tested against MinIO, and the others only against stand-ins.
    pub fn unverified(&self) -> Option<Diagnostic> {
        let Self::Cloud { bucket, variables, .. } = self else { return None };
        match &bucket[..2] {
            "s3" if variables.keys().any(|name| name.starts_with("AWS_ENDPOINT")) => None,
            "s3" => Some(Diagnostic::unverified("Amazon S3")),
            "gs" | "gc" => Some(Diagnostic::unverified("Google Cloud Storage")),
            _ => Some(Diagnostic::unverified("Azure Blob Storage")),
        }
    }

    pub fn identity(&self) -> String {
        match self {
            Self::Local(path) => path_identity(path),
            Self::Cloud { .. } => self.to_string().replacen("s3a:", "s3:", 1),
        }
    }

    /// Opens this folder as a store. The folder need not exist.
    pub fn open(&self) -> Result<Store> {
        let failed = |error: &(dyn std::error::Error + 'static)| store_error(format_args!("open {self}"), error);
        let (root, prefix): (Arc<dyn ObjectStore>, _) = match self {
            Self::Local(path) => {
                let prefix = StorePath::from_absolute_path(path_identity(path));
                (Arc::new(LocalFileSystem::new()), prefix.map_err(|error| failed(&error))?)
            }
            Self::Cloud { bucket, path, variables } => {
                (clouds::open(bucket, variables)?, StorePath::parse(path).map_err(|error| failed(&error))?)
            }
        };
        let objects = Arc::new(PrefixStore::new(root.clone(), prefix.clone()));
        Ok(Store { place: self.clone(), objects, root, prefix })
    }
}

impl fmt::Display for StoreLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Cloud { bucket, path, .. } => write!(f, "{bucket}/{path}"),
        }
    }
}

/// A folder in a file system or an object store. Paths are relative to the folder.
#[derive(Clone)]
pub struct Store {
    pub place: StoreLocation,
    pub objects: Arc<dyn ObjectStore>,
    /// The whole bucket or file system. `prefix` is the folder's path in it.
    pub root: Arc<dyn ObjectStore>,
    pub prefix: StorePath,
}

impl Store {
    pub fn failed(&self, action: &str, path: &str, error: &(dyn std::error::Error + 'static)) -> Error {
        let place = if path.is_empty() { self.place.clone() } else { self.place.join(path) };
        store_error(format_args!("{action} {place}"), error)
    }

    pub fn path(&self, path: &str) -> Result<StorePath> {
        StorePath::parse(path).map_err(|error| self.failed("name", path, &error))
    }

    /// All files under a folder, in order.
    pub async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        let listed = self.objects.list(Some(&self.path(folder)?)).try_collect::<Vec<_>>().await;
        let mut objects = listed.map_err(|error| self.failed("list", folder, &error))?;
        objects.sort_by(|one, other| one.location.cmp(&other.location));
        Ok(objects)
    }

    /// Removes the files under a folder whose paths `is_removable` selects.
    pub async fn remove_matching(&self, folder: &str, is_removable: impl Fn(&StorePath) -> bool) -> Result<()> {
        let objects = self.list(folder).await?;
        let paths = objects.into_iter().map(|object| object.location).filter(is_removable).collect();
        self.remove(paths).await
    }

    /// `None` if there is no such file.
    pub async fn head(&self, path: &str) -> Result<Option<ObjectMeta>> {
        match self.objects.head(&self.path(path)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            meta => {
                let meta = meta.map_err(|error| self.failed("read", path, &error))?;
                Ok(Some(ObjectMeta { location: self.path(path)?, ..meta }))
            }
        }
    }

    /// Reads a whole small file. `None` if there is no such file.
    pub async fn read(&self, path: &str) -> Result<Option<(Bytes, ObjectMeta)>> {
        let location = self.path(path)?;
        let read = async {
            let response = self.objects.get(&location).await?;
            let meta = response.meta.clone();
            Ok((response.bytes().await?, meta))
        };
        match read.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).map_err(|error| self.failed("read", path, &error)),
        }
    }

    /// Writes a whole small file, which survives a loss of power once this returns.
    pub async fn write_durably(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.objects.put(&self.path(path)?, bytes.into()).await.map_err(|error| self.failed("write", path, &error))?;
        self.sync(path)
    }

    /// Flushes a local file and its folder to the disk.
    pub fn sync(&self, path: &str) -> Result<()> {
        let StoreLocation::Local(path) = self.place.join(path) else { return Ok(()) };
        path.ancestors().take(2).filter(|ancestor| ancestor.exists()).try_for_each(veilflow_connectors::disk::sync)
    }

    /// Removes files, and the local folders that this leaves empty.
    pub async fn remove_files(&self, paths: &[String]) -> Result<()> {
        self.remove(paths.iter().map(|path| self.path(path)).collect::<Result<_>>()?).await?;
        if let StoreLocation::Local(root) = &self.place {
            for path in paths {
                let mut folders = Path::new(path).ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
                let _ = folders.try_for_each(|folder| std::fs::remove_dir(root.join(folder)));
            }
        }
        Ok(())
    }

    pub async fn remove(&self, paths: Vec<StorePath>) -> Result<()> {
        let mut removed = self.objects.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = removed.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed("remove files from", "", &error)),
            }
        }
        Ok(())
    }
}

/// Reports the innermost I/O error, which is more specific than the errors that wrap it.
fn store_error(action: impl fmt::Display, error: &(dyn std::error::Error + 'static)) -> Error {
    let causes = std::iter::successors(Some(error), |error| {
        match error.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()) {
            Some(wrapped) => Some(wrapped),
            None => error.source(),
        }
    });
    match causes.filter_map(|cause| cause.downcast_ref::<std::io::Error>()).last() {
        Some(cause) if !action.to_string().contains("://") => Error::io(action, cause),
        _ => {
            let help = "check the path and, for an object store, the bucket, the region and the credentials";
            Error::new(format!("cannot {action}: {}", clouds::without_secrets(&error.to_string())), help)
        }
    }
}
