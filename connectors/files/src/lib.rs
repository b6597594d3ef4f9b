//! Reads and writes tables as files, in a local folder, in an object store or on a standard stream.

mod blob;
mod chunks;
mod clouds;
mod commit;
mod data_file;
mod declaration;
mod delta;
mod discover;
mod dump;
mod existing_rows;
mod formats;
mod lake_formats;
mod layout;
mod manifest;
mod migration;
mod partitions;
mod replica_folder;
mod runs;
mod scan;
mod single_file;
mod source;
mod staging;
mod store;
mod target;
mod writer;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
pub use commit::Lease;
pub use formats::Format;
pub use formats::encoder::WriteOptions;
pub use formats::text_writer::RowPrinter;
use formats::{Cipher, ReadOptions};
pub use replica_folder::LakeReplicaFolder;
use runs::Retention;
pub use source::FileSource;
pub use store::{Store, StoreLocation};
use veilflow_connectors::{Archive, Budget, Connector, Endpoint, Error, Result, Source, Target};
pub use writer::write_files;

pub const SCHEMES: &[&str] = &["file", "s3", "s3a", "gs", "az", "abfs", "abfss"];

/// A target with one of these extensions is meant to be a file, and is not taken for a folder.
const FILE_EXTENSIONS: &[&str] = &[
    "7z", "avro", "backup", "bak", "bz2", "dmp", "dump", "gz", "lz4", "pgdump", "tar", "tgz", "txt", "xls", "xml",
    "xz", "zip", "zst",
];

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "files",
    schemes: SCHEMES,
    parse: |url, environment| {
        let place = match url {
            "-" if environment.has_standard_streams => None,
            "-" => return Err(Error::new("there are no standard streams here", "name a file")),
            _ => Some(StoreLocation::parse(url, environment)?),
        };
        let read_options = ReadOptions::with_cipher(Cipher::of(environment));
        Ok(Box::new(FilesEndpoint { place, read_options, encrypts: false, copies_to_keep: None }))
    },
    is_server: false,
    options: declaration::OPTIONS,
    connection_types: declaration::CONNECTION_TYPES,
    ..Connector::SERVER
};

struct FilesEndpoint {
    /// `None` for standard input or output.
    place: Option<StoreLocation>,
    /// The format in these options also applies to a target.
    read_options: ReadOptions,
    encrypts: bool,
    copies_to_keep: Option<usize>,
}

impl fmt::Display for FilesEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.place.as_ref().map_or("-".into(), StoreLocation::to_string).fmt(f)
    }
}

#[async_trait]
impl Endpoint for FilesEndpoint {
    fn set(&mut self, key: &str, values: &[String]) -> Result<()> {
        match key {
            "format" => self.read_options.format = Format::from_name(&values[0]),
            "encrypt" => self.encrypts = values[0] == "true",
            "keep" => {
                let count = values[0].parse().ok().filter(|count| *count > 0);
                self.copies_to_keep = Some(count.ok_or_else(|| {
                    Error::new("`keep` must be a whole number of 1 or more", "write a number such as 7")
                })?);
                if !self.to_string().contains(runs::RUN) {
                    return Err(Error::new(
                        "`keep` is for a target with `{run}` in its path",
                        "add `{run}`, or remove `keep`",
                    ));
                }
            }
            _ => self.read_options.set(key, values)?,
        }
        Ok(())
    }

    fn is_standard_stream(&self) -> bool {
        self.place.is_none()
    }

    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        let Some(place) = &self.place else {
            return Ok(Arc::new(FileSource::open(None, &self.read_options, budget).await?));
        };
        let place = runs::resolve_latest(place).await?;
        if self.read_options.format.is_none()
            && let Some(dump) = dump::DumpSource::open(&place, budget).await?
        {
            return Ok(Arc::new(dump));
        }
        Ok(Arc::new(FileSource::open(Some(&place), &self.read_options, budget).await?))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        let place = match &self.place {
            Some(place) => Some(runs::resolve_latest(&place.replacing(runs::RUN, &runs::now())).await?),
            None => None,
        };
        if let Some(place) = &place {
            check_may_write(place).await?;
        }
        let retention = Retention(self.place.clone().zip(self.copies_to_keep));
        let name = place.as_ref().filter(|place| !place.is_local_folder()).map_or("", StoreLocation::name);
        let from_extension = Format::from_file_name(name).filter(|(format, _)| *format != Format::Parquet);
        let format = self.read_options.format.or(from_extension.map(|(format, _)| format));
        let dump_compression = dump::compression_of(name);
        let is_other_file = from_extension.is_none()
            && name
                .rsplit_once('.')
                .is_some_and(|(_, extension)| FILE_EXTENSIONS.contains(&&*extension.to_lowercase()));
        if matches!(format, Some(Format::Orc | Format::Xlsx))
            || dump_compression.map_or(is_other_file, |_| format.is_some())
        {
            let message = format!("the target {self} has a format that Veilflow cannot write");
            return Err(Error::new(
                message,
                "name a folder, a .sql, .sql.gz or .sql.zst dump, or a .csv, .tsv, .json, .jsonl or .arrow file",
            ));
        }
        if self.copies_to_keep.is_some() && format == Some(Format::Delta) {
            return Err(Error::new("`keep` cannot remove Delta tables", "remove `keep`, or `format`"));
        }
        if self.encrypts
            && (place.is_none() || dump_compression.is_some() || format.is_some_and(|format| format != Format::Parquet))
        {
            return Err(Error::new("only a folder of Parquet files can be encrypted", "remove `encrypt` or `format`"));
        }
        let cipher =
            self.encrypts.then(|| self.read_options.cipher.ok_or_else(|| Cipher::missing("`encrypt`"))).transpose()?;
        Ok(match place {
            Some(place) if let Some(compression) = dump_compression => {
                Arc::new(dump::DumpTarget::new(place, compression, retention, budget))
            }
            Some(place) if from_extension.is_none() => {
                Arc::new(target::FolderTarget::new(place, format, cipher, retention, budget)?)
            }
            _ => {
                let compression = from_extension.and_then(|(_, compression)| compression);
                Arc::new(single_file::SingleFileTarget::new(place, format, compression, retention, budget)?)
            }
        })
    }
}

/// Refuses a target that would overwrite the records of another copy, or a file of an archive.
async fn check_may_write(place: &StoreLocation) -> Result<()> {
    let is_record =
        [manifest::FILE_NAME, Archive::FILE_NAME].iter().any(|name| place.name().eq_ignore_ascii_case(name));
    if is_record || place.parent().name().eq_ignore_ascii_case("_delta_log") {
        return Err(Error::new(
            format!("{place} has the name of a file in which Veilflow describes a folder"),
            "name another file",
        ));
    }
    // An archive has a folder for each table, and nothing deeper.
    for folder in [place.parent(), place.parent().parent()] {
        // The user may have no rights above the target.
        if let Ok(store) = folder.open()
            && let Ok(Some(_)) = store.head(Archive::FILE_NAME).await
        {
            return Err(Error::new(
                format!("{place} is inside the archive {folder}, which no run changes"),
                "name a target outside it",
            ));
        }
    }
    Ok(())
}
