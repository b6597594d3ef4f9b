//! Tables as files: in a folder, in an object store, or on a standard stream.

mod blob;
mod chunks;
mod clouds;
mod commit;
mod data_file;
mod declaration;
mod delta;
mod delta_features;
mod discover;
mod earlier;
mod formats;
mod lakes;
mod layout;
mod manifest;
mod partitions;
mod replica_folder;
mod scan;
mod single;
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
pub use formats::text_writer::RowPrinter;
use formats::{Cipher, Reading};
pub use replica_folder::LakeFolder;
pub use source::FileSource;
pub use store::{Place, Store};
use veilflow_connectors::recast::{recast, recast_load};
use veilflow_connectors::{Budget, Connector, Endpoint, Error, Result, Source, Target};
pub use writer::{Writing, write_files};

pub const SCHEMES: &[&str] = &["file", "s3", "s3a", "gs", "az", "abfs", "abfss"];

veilflow_connectors::register! { CONNECTOR }

const CONNECTOR: Connector = Connector {
    title: "files",
    schemes: SCHEMES,
    parse: |url, environment| {
        let place = match url {
            "-" if environment.has_standard_streams => None,
            "-" => return Err(Error::new("there are no standard streams here", "name a file")),
            _ => Some(Place::parse(url, environment)?),
        };
        Ok(Box::new(Files { place, reading: Reading::with_cipher(Cipher::of(environment)), encrypts: false }))
    },
    is_server: false,
    options: declaration::OPTIONS,
    connection_types: declaration::CONNECTION_TYPES,
    ..Connector::SERVER
};

struct Files {
    /// `None` for standard input or output.
    place: Option<Place>,
    /// Its format is a target's too.
    reading: Reading,
    encrypts: bool,
}

impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.place.as_ref().map_or("-".into(), Place::to_string).fmt(f)
    }
}

#[async_trait]
impl Endpoint for Files {
    fn set(&mut self, key: &str, values: &[String]) -> Result<()> {
        match key {
            "format" => self.reading.format = Format::named(&values[0]),
            "encrypt" => self.encrypts = values[0] == "true",
            _ => self.reading.set(key, values)?,
        }
        Ok(())
    }

    fn is_standard_stream(&self) -> bool {
        self.place.is_none()
    }

    async fn open_source(&self, budget: Budget) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(FileSource::open(self.place.as_ref(), &self.reading, budget).await?))
    }

    async fn open_target(&self, budget: Budget) -> Result<Arc<dyn Target>> {
        let now = chrono::Utc::now().format("%Y%m%dT%H%M%SZ").to_string();
        let place = self.place.as_ref().map(|place| place.replacing("{run}", &now));
        let name = place.as_ref().filter(|place| !place.is_local_folder()).map_or("", Place::name);
        let named = Format::of_name(name).filter(|(format, _)| *format != Format::Parquet);
        let format = self.reading.format.or(named.map(|(format, _)| format));
        if matches!(format, Some(Format::Orc | Format::Xlsx)) || name.ends_with(".sql") {
            let message = format!("the target {self} is of a format that is not written");
            return Err(Error::new(message, "name a folder, or a .csv, .tsv, .json, .jsonl or .arrow file"));
        }
        if self.encrypts && (place.is_none() || format.is_some_and(|format| format != Format::Parquet)) {
            return Err(Error::new("only a folder of Parquet files can be encrypted", "remove `encrypt` or `format`"));
        }
        let cipher =
            self.encrypts.then(|| self.reading.cipher.ok_or_else(|| Cipher::missing("`encrypt`"))).transpose()?;
        Ok(match place {
            Some(place) if named.is_none() => Arc::new(target::FolderTarget::new(place, format, cipher, budget)?),
            _ => Arc::new(single::SingleTarget::new(place, format, named.and_then(|(_, packing)| packing), budget)?),
        })
    }
}
