//! Tables as files: in a folder, in an object store, or on a standard stream.

mod blob;
mod chunks;
mod clouds;
mod commit;
mod data_file;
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

pub(crate) use commit::Lease;
pub use discover::EMPTY_PLACE;
pub use formats::text_writer::RowPrinter;
pub(crate) use formats::{Format, is_faithful};
pub use replica_folder::ReplicaFolder;
pub(crate) use source::FileSource;
pub(crate) use store::{Place, Store};
pub(crate) use writer::{Writing, write_files};

use crate::endpoint::{Connector, choose};
use crate::recast::{recast, recast_load};
use crate::{Budget, Endpoint, Error, Result, Source, Target};
use formats::{Cipher, Reading};

pub(crate) const CONNECTOR: Connector = Connector {
    schemes: &["file", "s3", "s3a", "gs", "az", "abfs", "abfss"],
    extensions: &[],
    parse: |url, environment| {
        let place = match url {
            "-" if environment.has_standard_streams => None,
            "-" => return Err(Error::new("there are no standard streams here", "name a file")),
            _ => Some(Place::parse(url, environment)?),
        };
        Ok(Box::new(Files { place, reading: Reading::with_cipher(Cipher::of(environment)), encrypts: false }))
    },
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
        match (key, values) {
            ("format", [name]) => self.reading.format = Format::named(choose(key, name, Format::NAMES)?),
            ("encrypt", [word]) => self.encrypts = choose(key, word, &["true", "false"])? == "true",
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
