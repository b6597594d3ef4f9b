//! Handles folders in which a log says which files are current. Reading all their files would return deleted rows.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use object_store::ObjectMeta;
use regex::Regex;
use veilflow_connectors::{Error, Result};

use crate::Store;
use crate::layout::unescape;

/// Removes the files of tables in unsupported formats from `objects`. Returns an error for each such table's folder.
pub fn remove_unsupported_tables(objects: &mut Vec<ObjectMeta>) -> BTreeMap<String, Error> {
    const FORMATS: [&str; 4] = ["a Hudi", "an Iceberg", "a Paimon", "a transactional Hive"];
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        let markers = concat!(
            r"(\.hoodie/)|(metadata/[^/]*\.metadata\.json)|(snapshot/snapshot-[0-9]+$)|",
            r"((?:delete_)?delta_[0-9]{7,}_[0-9]{7,}[^/]*/|base_[0-9]{7,}[^/]*/)"
        );
        Regex::new(&format!("^((?:[^/]+/)*?)(?:[^/]*=[^/]*/)*(?:{markers})")).expect("the pattern is fixed")
    });
    let mut tables = BTreeMap::new();
    for captures in objects.iter().filter_map(|object| MARKER.captures(object.location.as_ref())) {
        let format = FORMATS[captures.iter().skip(2).position(|marker| marker.is_some()).unwrap_or(0)];
        tables.entry(captures[1].to_owned()).or_insert_with_key(|folder| {
            let place = if folder.is_empty() { "the source" } else { folder.trim_end_matches('/') };
            let message = format!("{place} is {format} table, whose files hold old and deleted rows too");
            Error::new(message, "read it through Trino or Hive, export it as Parquet, or skip it")
        });
    }
    objects.retain(|object| !tables.keys().any(|folder| object.location.as_ref().starts_with(folder)));
    tables
}

/// Drops the log of each Spark stream, and the files that it has not committed.
pub async fn keep_committed(store: &Store, objects: &mut Vec<ObjectMeta>) -> Result<()> {
    let mut streams = BTreeMap::<String, BTreeMap<u64, String>>::new();
    for path in objects.iter().map(|object| object.location.as_ref()) {
        let Some((folder, name)) = path.split_once("_spark_metadata/") else { continue };
        let batches = streams.entry(folder.into()).or_default();
        batches.extend(name.trim_end_matches(".compact").parse().map(|batch| (batch, path.into())));
    }
    for (folder, batches) in streams {
        let mut committed = HashSet::new();
        for path in batches.values().rev() {
            let log = store.read(path).await?.map(|(bytes, _)| bytes).unwrap_or_default();
            for line in log.split(|byte| *byte == b'\n').skip(1).filter(|line| !line.is_empty()) {
                let damaged = |_| Error::new(format!("{path} is not a complete log of a Spark stream"), "run again");
                let entry: serde_json::Value = serde_json::from_slice(line).map_err(damaged)?;
                committed.extend(entry["path"].as_str().and_then(|path| path.rsplit('/').next()).map(unescape));
            }
            // A compacted log also lists all earlier files.
            if path.ends_with(".compact") {
                break;
            }
        }
        let is_committed =
            |object: &ObjectMeta| object.location.filename().is_some_and(|name| committed.contains(name));
        objects.retain(|object| !object.location.as_ref().starts_with(&folder) || is_committed(object));
    }
    Ok(())
}
