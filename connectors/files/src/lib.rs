//! Reads and writes tables as files, in a local folder, in an object store or on a standard stream.

mod blob;
mod chunks;
mod clouds;
mod commit;
mod data_file;
mod declaration;
mod delta;
mod delta_features;
mod discover;
mod existing_rows;
mod formats;
mod lake_formats;
mod layout;
mod manifest;
mod partitions;
mod replica_folder;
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
pub use source::FileSource;
pub use store::{Store, StoreLocation};
use veilflow_connectors::{Budget, Connector, Endpoint, Error, Result, Source, Target};
pub use writer::write_files;

pub const SCHEMES: &[&str] = &["file", "s3", "s3a", "gs", "az", "abfs", "abfss"];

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
        Ok(Box::new(FilesEndpoint { place, read_options, encrypts: false }))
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
            _ => self.read_options.set(key, values)?,
        }
        Ok(())
    }

    fn is_standard_stream(&self) -> bool {
        self.place.is_none()
    }

    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(FileSource::open(self.place.as_ref(), &self.read_options, budget).await?))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        let now = chrono::Utc::now().format("%Y%m%dT%H%M%SZ").to_string();
        let place = self.place.as_ref().map(|place| place.replacing("{run}", &now));
        let name = place.as_ref().filter(|place| !place.is_local_folder()).map_or("", StoreLocation::name);
        let from_extension = Format::from_file_name(name).filter(|(format, _)| *format != Format::Parquet);
        let format = self.read_options.format.or(from_extension.map(|(format, _)| format));
        if matches!(format, Some(Format::Orc | Format::Xlsx)) || name.ends_with(".sql") {
            let message = format!("the target {self} has a format that Veilflow cannot write");
            return Err(Error::new(message, "name a folder, or a .csv, .tsv, .json, .jsonl or .arrow file"));
        }
        if self.encrypts && (place.is_none() || format.is_some_and(|format| format != Format::Parquet)) {
            return Err(Error::new("only a folder of Parquet files can be encrypted", "remove `encrypt` or `format`"));
        }
        let cipher =
            self.encrypts.then(|| self.read_options.cipher.ok_or_else(|| Cipher::missing("`encrypt`"))).transpose()?;
        Ok(match place {
            Some(place) if from_extension.is_none() => {
                Arc::new(target::FolderTarget::new(place, format, cipher, budget)?)
            }
            _ => {
                let compression = from_extension.and_then(|(_, compression)| compression);
                Arc::new(single_file::SingleFileTarget::new(place, format, compression, budget)?)
            }
        })
    }
}
