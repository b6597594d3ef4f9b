//! Finds the copies that a target with `{run}` in its path has made, and removes the old ones.

use std::path::{Path, PathBuf};

use chrono::NaiveDateTime;
use veilflow_connectors::{Archive, Diagnostic, Error, Result};

use crate::StoreLocation;
use crate::manifest::{self, Manifest};

/// Stands in a target's path for the time of the run.
pub const RUN: &str = "{run}";
/// Stands in a source's path for the time of the newest complete copy.
pub const LATEST: &str = "{latest}";
const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

pub fn now() -> String {
    chrono::Utc::now().format(TIME_FORMAT).to_string()
}

/// Returns the places of the complete copies, newest first. `marker` stands for their times in `pattern`.
async fn copies(pattern: &StoreLocation, marker: &str) -> Result<Vec<StoreLocation>> {
    let has_marker = |path: &&Path| path.to_string_lossy().contains(marker);
    let varying = pattern.with_path(|path| PathBuf::from(path.ancestors().filter(has_marker).last().unwrap_or(path)));
    let Some((prefix, _)) = varying.name().split_once(marker) else { return Ok(Vec::new()) };
    let store = varying.parent().open()?;
    let listing = store.objects.list_with_delimiter(None).await.map_err(|error| store.failed("list", "", &error))?;
    let names = listing.common_prefixes.iter().chain(listing.objects.iter().map(|object| &object.location));
    let time_in = |name: &str| {
        let time = name.strip_prefix(prefix)?.get(..now().len())?;
        let is_match =
            NaiveDateTime::parse_from_str(time, TIME_FORMAT).is_ok() && varying.name().replace(marker, time) == name;
        is_match.then(|| time.to_owned())
    };
    let times: std::collections::BTreeSet<String> = names.filter_map(|path| time_in(path.filename()?)).collect();
    let mut complete = Vec::new();
    for place in times.iter().rev().map(|time| pattern.replacing(marker, time)) {
        if is_file(&place).await? || place.open()?.head(manifest::FILE_NAME).await?.is_some() {
            complete.push(place);
        }
    }
    Ok(complete)
}

async fn is_file(place: &StoreLocation) -> Result<bool> {
    Ok(!place.is_local_folder() && place.parent().open()?.head(place.name()).await?.is_some_and(|file| file.size > 0))
}

/// Replaces `{latest}` in a source's path.
pub async fn resolve_latest(place: &StoreLocation) -> Result<StoreLocation> {
    if !place.to_string().contains(LATEST) {
        return Ok(place.clone());
    }
    let help = "write the path as the target had it, with `{latest}` in the place of `{run}`";
    copies(place, LATEST)
        .await?
        .into_iter()
        .next()
        .ok_or_else(|| Error::new(format!("no complete copy matches {place}"), help))
}

/// The pattern of a target's path, and how many of its copies to keep. `None` keeps all.
#[derive(Clone, Default)]
pub struct Retention(pub Option<(StoreLocation, usize)>);

impl Retention {
    /// Removes the older copies. It runs after the commit, so a failure is only a warning.
    pub async fn prune(&self) -> Vec<Diagnostic> {
        let Some((pattern, count)) = &self.0 else { return Vec::new() };
        let warning = |error| {
            Diagnostic::warning(
                format!("the copy is complete, but older ones are left: {error}"),
                "the next run tries again",
            )
        };
        remove_older(pattern, *count).await.err().map(warning).into_iter().collect()
    }
}

async fn remove_older(pattern: &StoreLocation, count: usize) -> Result<()> {
    let mut kept = 0;
    for place in copies(pattern, RUN).await? {
        let is_file = is_file(&place).await?;
        if !is_file && place.open()?.head(Archive::FILE_NAME).await?.is_some() {
            continue;
        }
        kept += 1;
        if kept <= count {
            continue;
        }
        let store = if is_file { place.parent().open()? } else { place.open()? };
        let mut paths = vec![place.name().to_owned()];
        if !is_file {
            // Only what the manifest lists is removed, and the manifest goes last, so that a later run can finish the job.
            paths = Manifest::read_or_empty(&store).await?.paths().map(String::from).collect();
            store.remove_files(&paths).await?;
            paths = vec![manifest::FILE_NAME.into()];
        }
        store.remove_files(&paths).await?;
        if let StoreLocation::Local(path) = &place {
            // A folder that is not empty stays, with those above it.
            let _ = path
                .ancestors()
                .skip(usize::from(is_file))
                .take(levels_below_run(pattern) - usize::from(is_file))
                .try_for_each(std::fs::remove_dir);
        }
    }
    Ok(())
}

/// How many of the path's last parts belong to one copy.
fn levels_below_run(pattern: &StoreLocation) -> usize {
    Path::new(&pattern.to_string()).ancestors().filter(|path| path.to_string_lossy().contains(RUN)).count()
}
