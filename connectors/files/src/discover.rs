//! Finds the tables of a folder or file, and their columns.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use tokio::task::spawn_blocking;
use veilflow_connectors::{
    Budget, Catalog, Column, Concern, Definitions, Error, ErrorKind, Result, Table, TableName, Type,
};

use crate::blob::Blob;
use crate::data_file::{DataFile, Whereabouts};
use crate::formats::{Footers, Opening, Reading, sheets};
use crate::manifest::{
    Entry, Manifest, {self},
};
use crate::{Format, Place, Store, delta, lakes, layout, partitions};

/// So many files are opened at once, as each waits for its store.
const OPEN_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Found {
    pub catalog: Catalog,
    pub definitions: Definitions,
    pub archive: Option<veilflow_connectors::Archive>,
    pub files: BTreeMap<TableName, Arc<[DataFile]>>,
    /// Whether some types come from a look at some of the values.
    pub has_guessed_types: bool,
}

/// A file that has not been opened.
pub struct Lead {
    pub whereabouts: Whereabouts,
    /// `None` if its name does not tell.
    pub format: Option<Format>,
    pub blake3: Option<String>,
    pub constants: Vec<(String, Option<String>)>,
    /// See [`Opening::guards_all`].
    pub guards_all: bool,
}

impl Lead {
    pub fn new(store: &Store, object: ObjectMeta) -> Self {
        let format = format_of(&object);
        let constants = partitions::of_path(object.location.as_ref());
        Self {
            whereabouts: Whereabouts::Listed(store.clone(), object),
            format,
            blake3: None,
            constants,
            guards_all: true,
        }
    }

    fn held(blob: Blob, format: Option<Format>) -> Self {
        Self { whereabouts: Whereabouts::Held(blob), format, blake3: None, constants: Vec::new(), guards_all: true }
    }

    /// A file that a manifest or a log lists, with this size.
    pub async fn listed(store: &Store, path: &str, bytes: u64) -> Result<Self> {
        let missing =
            || Error::new(format!("cannot read {path}: there is no such file"), "restore it from a good copy");
        let object = store.head(path).await?.ok_or_else(missing)?;
        if object.size == bytes { Ok(Self::new(store, object)) } else { Err(changed_since_written(path)) }
    }

    async fn open(self, opening: Opening) -> Result<DataFile> {
        let Self { whereabouts, format, blake3, constants, guards_all } = self;
        let opening = Opening { guards_all, ..opening };
        let blob = whereabouts.open().await?;
        let opened = spawn_blocking(move || {
            let format = opening.reading.format.or(format).map_or_else(|| Format::of_bytes(&blob), Ok)?;
            format.open(&blob, &opening).map(|contents| (format, contents))
        });
        let (format, contents) = opened.await??;
        Ok(DataFile { whereabouts, format, contents, blake3, constants, pieces: Default::default() })
    }
}

fn format_of(object: &ObjectMeta) -> Option<Format> {
    Format::of_name(object.location.filename()?).map(|(format, _)| format)
}

pub fn changed_since_written(path: &str) -> Error {
    Error::new(
        format!("{path} does not match the manifest: it is truncated or was changed"),
        "restore it from a good copy",
    )
}

/// Hidden files, and the markers and scratch folders that Spark, Hadoop and Office leave.
fn is_hidden(object: &ObjectMeta) -> bool {
    let name = object.location.filename().unwrap_or_default();
    let is_hidden =
        |part: &str| part.starts_with('.') || part.starts_with("~$") || ["_temporary", "__MACOSX"].contains(&part);
    object.location.parts().any(|part| is_hidden(part.as_ref()))
        || name.starts_with('_') && format_of(object) != Some(Format::Parquet)
        || name.ends_with("_$folder$")
        || object.size == 0 && format_of(object).is_none()
}

struct Finder<'a> {
    found: Found,
    reading: &'a Reading,
    budget: Budget,
    footers: Arc<Mutex<Footers>>,
}

impl Found {
    /// With no place, it is standard input.
    pub async fn at(place: Option<&Place>, reading: &Reading, budget: Budget) -> Result<Self> {
        let mut finder = Finder { found: Self::default(), reading, budget, footers: Arc::default() };
        let Some(place) = place else {
            let blob = spawn_blocking(standard_input).await??;
            finder.add_file("stdin", Lead::held(blob, None), true).await?;
            return Ok(finder.found);
        };
        if let Place::Local(path) = place {
            path.metadata().map_err(|cause| Error::io(format_args!("open {place}"), &cause))?;
        }
        finder.found.catalog.concerns.extend(place.unverified());
        let parent = place.parent().open()?;
        let is_folder = place.is_local_folder() || place.name().is_empty();
        match if is_folder {
            None
        } else {
            parent.head(place.name()).await?.filter(|object| object.size > 0 || matches!(place, Place::Local(_)))
        } {
            Some(object) => finder.add_file(layout::stem(place.name()), Lead::new(&parent, object), true).await?,
            None => finder.add_folder(&place.open()?).await?,
        }
        Ok(finder.found)
    }

    pub async fn of_table(table: Table, leads: Vec<Lead>, budget: Budget) -> Result<Self> {
        let mut finder =
            Finder { found: Self::default(), reading: &Reading::default(), budget, footers: Arc::default() };
        let files = finder.open(&table.name, Some(&table), leads).await?;
        finder.add(table.name.clone(), Ok((table, files)));
        Ok(finder.found)
    }
}

/// A run reads its source more than once.
fn standard_input() -> Result<Blob> {
    let mut copy = veilflow_connectors::disk::scratch_file(&tempfile::env::temp_dir())?;
    std::io::copy(&mut std::io::stdin().lock(), &mut copy)
        .map_err(|cause| Error::io("keep a copy of standard input", &cause))?;
    Blob::of_file("standard input", copy)
}

impl Finder<'_> {
    /// A table that cannot be read stays in the catalog, as it matters only if the flow wants it.
    fn add(&mut self, name: TableName, outcome: Result<(Table, Vec<DataFile>)>) {
        let (table, files) = outcome.unwrap_or_else(|error| {
            (Table { name: name.clone(), obstacle: Some(error.into()), ..Default::default() }, Vec::new())
        });
        self.found.has_guessed_types |= files.iter().any(|file| file.format.is_table_of_text());
        self.found.catalog.concerns.extend(files.iter().flat_map(|file| file.contents.concerns()).take(20).cloned());
        self.found.catalog.tables.push(table);
        self.found.files.insert(name, files.into());
    }

    async fn open(&self, name: &TableName, declared: Option<&Table>, leads: Vec<Lead>) -> Result<Vec<DataFile>> {
        let declared = declared.cloned().map(Into::into);
        let reading = if declared.is_some() { Reading::with_cipher(self.reading.cipher) } else { self.reading.clone() };
        let opening = Opening {
            table: name.clone(),
            declared,
            guards_all: true,
            reading,
            budget: self.budget,
            footers: self.footers.clone(),
        };
        stream::iter(leads)
            .map(move |lead| lead.open(opening.clone()))
            .boxed()
            .buffered(OPEN_AT_ONCE)
            .try_collect()
            .await
    }

    async fn table_of(&self, name: TableName, leads: Vec<Lead>) -> Result<(Table, Vec<DataFile>)> {
        let files = self.open(&name, None, leads).await?;
        let columns = files[0].contents.columns().to_vec();
        let has_guessed_header = self.reading.header_row.is_none() && columns.iter().any(|column| column.is_guessed);
        let mut table = Table { name, columns, has_guessed_header, ..Default::default() };
        for file in &files[1..] {
            if let Some(column) = merge(&mut table, file) {
                let [file_name, first] = [file, &files[0]].map(|file| file.whereabouts.name());
                let help = "the files of one table must agree: export it again, or move it to a folder of its own";
                return Err(Error::new(
                    format!("{file_name} has other columns or types than {first}, in {column}"),
                    help,
                ));
            }
        }
        // A column that goes while another comes may have been renamed.
        if files[0].format.system() != Format::Json.system()
            && files.iter().all(|file| file.lacking(&table).next().is_some())
        {
            let first = files[0].whereabouts.name();
            let lacked = files[0].lacking(&table).next().map(|column| &column.name);
            let other =
                files.iter().find(|file| file.contents.columns().iter().any(|column| Some(&column.name) == lacked));
            let message = format!(
                "{} has other columns or types than {first}, and no file has them all",
                other.map_or("", |file| file.whereabouts.name())
            );
            return Err(Error::new(message, "give their columns the same names, or move one to a folder of its own"));
        }
        table.columns.extend(partitions::columns(&files, &table.columns, self.reading));
        Ok((table, files))
    }

    /// A workbook with several sheets has a table for each.
    async fn add_file(&mut self, stem: &str, lead: Lead, is_alone: bool) -> Result<()> {
        let blob = lead.whereabouts.open().await?;
        let format = self.reading.format.or(lead.format);
        let budget = self.budget;
        let sheets = spawn_blocking(move || match format.map_or_else(|| Format::of_bytes(&blob), Ok)? {
            Format::Xlsx => sheets(&blob, budget).map(Some),
            _ => Ok(None),
        });
        let Some(sheets) = sheets.await?? else {
            let table = self.table_of(TableName::bare(stem), vec![lead]).await?;
            self.add(table.0.name.clone(), Ok(table));
            return Ok(());
        };
        let is_only = sheets.len() == 1;
        for (sheet, blob) in sheets {
            let name = if is_only {
                TableName::bare(stem)
            } else {
                TableName { schema: (!is_alone).then(|| stem.into()), name: sheet }
            };
            let lead = Lead::held(blob, Some(Format::Xlsx));
            self.add(name.clone(), self.table_of(name, vec![lead]).await);
        }
        Ok(())
    }

    async fn add_folder(&mut self, store: &Store) -> Result<()> {
        let mut objects = store.list("").await?;
        if objects.is_empty() && matches!(store.place, Place::Cloud { .. }) {
            return Err(Error::new(format!("there is nothing at {}", store.place), "check the path")
                .of_kind(ErrorKind::EmptyLocation));
        }
        let logs: HashSet<String> = objects
            .iter()
            .filter_map(|object| Some(format!("/{}", object.location).split_once("/_delta_log/")?.0.into()))
            .collect();
        objects
            .retain(|object| !logs.iter().any(|root| format!("/{}", object.location).starts_with(&format!("{root}/"))));
        for folder in logs.iter().map(|root| root.trim_start_matches('/')).collect::<std::collections::BTreeSet<_>>() {
            let name = layout::table_name(if folder.is_empty() { store.place.name() } else { folder });
            self.add(name.clone(), self.delta_table(store, folder, name).await);
        }
        for (folder, reason) in lakes::take_unreadable(&mut objects) {
            let folder = if folder.is_empty() { store.place.name() } else { folder.trim_end_matches('/') };
            self.add(layout::table_name(folder), Err(reason));
        }
        lakes::keep_committed(store, &mut objects).await?;
        if objects.iter().any(|object| object.location.as_ref() == veilflow_connectors::Archive::FILE_NAME) {
            let archive = store.read(veilflow_connectors::Archive::FILE_NAME).await?;
            let manifest = store.read(manifest::FILE_NAME).await?;
            let [archive, manifest] =
                [archive, manifest].map(|contents| contents.map(|(bytes, _)| bytes).unwrap_or_default());
            self.found.archive = Some(veilflow_connectors::Archive::parse(&archive, &manifest)?);
        }
        let has_manifest = objects.iter().any(|object| object.location.as_ref() == manifest::FILE_NAME);
        objects.retain(|object| !is_hidden(object) && !crate::delta::is_marked(object));
        let passed_over = match if has_manifest { Manifest::read(store).await? } else { None } {
            Some((manifest, _)) => {
                let listed: HashSet<&str> =
                    manifest.tables.iter().flat_map(|entry| &entry.files).map(|file| file.path.as_str()).collect();
                objects.retain(|object| !listed.contains(object.location.as_ref()));
                self.found.definitions = manifest.definitions;
                for entry in manifest.tables {
                    self.add(entry.table.name.clone(), self.listed_table(store, entry).await);
                }
                objects
            }
            None => self.add_loose(store, objects).await,
        };
        if let Some(first) = passed_over.first() {
            let message =
                format!("{} of the source's files, such as {}, are not read", passed_over.len(), first.location);
            let help = "a table's files are of one known format; with a manifest, only those that it lists are read";
            self.found.catalog.concerns.push(Concern::warning(message, help));
        }
        Ok(())
    }

    /// Returns the files that belong to no table.
    async fn add_loose(&mut self, store: &Store, objects: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
        let mut tables = BTreeMap::<TableName, Vec<ObjectMeta>>::new();
        let mut others = Vec::new();
        for object in objects {
            let path = object.location.as_ref();
            let format = format_of(&object);
            // Hive writes its files with no extension.
            let is_bare = object.location.extension().is_none() && path.contains('/');
            let name = match path.split_once('/') {
                _ if !is_bare
                    && (format.is_none()
                        || self
                            .reading
                            .format
                            .is_some_and(|given_format| Some(given_format.system()) != format.map(Format::system))) =>
                {
                    others.push(object);
                    continue;
                }
                Some((folder, _)) if folder.contains('=') => layout::table_name(store.place.name()),
                Some((folder, _)) => layout::table_name(folder),
                None => TableName::bare(layout::stem(path)),
            };
            tables.entry(name).or_default().push(object);
        }
        for (name, mut objects) in tables {
            let format = objects.iter().map(|object| format_of(object).unwrap_or(Format::Parquet)).min();
            others.extend(
                objects.extract_if(.., |object| {
                    format_of(object).is_some_and(|object_format| Some(object_format) != format)
                }),
            );
            let leads: Vec<Lead> = objects.into_iter().map(|object| Lead::new(store, object)).collect();
            if format != Some(Format::Xlsx) {
                self.add(name.clone(), self.table_of(name, leads).await);
                continue;
            }
            for lead in leads {
                let stem = layout::stem(lead.whereabouts.name()).replace('/', ".");
                if let Err(error) = self.add_file(&stem, lead, false).await {
                    self.add(TableName::bare(stem), Err(error));
                }
            }
        }
        others
    }

    async fn listed_table(&self, store: &Store, entry: Entry) -> Result<(Table, Vec<DataFile>)> {
        let mut leads = Vec::new();
        for file in entry.files {
            leads.push(Lead {
                blake3: Some(file.blake3),
                guards_all: file.guarded_formulas.is_some(),
                ..Lead::listed(store, &file.path, file.bytes).await?
            });
        }
        let files = self.open(&entry.table.name, Some(&entry.table), leads).await?;
        let is_needed = |column: &Column| !column.absent && !entry.partition_by.contains(&column.name);
        match files.iter().find(|file| file.format.has_own_types() && file.lacking(&entry.table).any(is_needed)) {
            Some(file) => Err(changed_since_written(file.whereabouts.name())),
            None => Ok((entry.table, files)),
        }
    }

    async fn delta_table(&self, store: &Store, folder: &str, name: TableName) -> Result<(Table, Vec<DataFile>)> {
        let (table, leads) = delta::files(store, folder, name).await?;
        self.open(&table.name, Some(&table), leads).await.map(|files| (table, files))
    }
}

/// Widens a table's columns to take another file's. Returns the name of one that cannot.
fn merge(table: &mut Table, file: &DataFile) -> Option<String> {
    let is_open = file.format.system() == Format::Json.system();
    let stored = file.stored_names(table);
    let mut theirs: HashMap<&str, &Column> =
        file.contents.columns().iter().map(|column| (&*column.name, column)).collect();
    for (column, name) in table.columns.iter_mut().zip(&stored) {
        let Some(other) = name.and_then(|name| theirs.remove(name)) else {
            column.nullable = true;
            continue;
        };
        column.nullable |= other.nullable;
        column.obstacle = column.obstacle.take().or(other.obstacle.clone());
        if column.ty == Type::Null || other.ty.holds(&column.ty) && file.format.has_own_types() {
            column.ty = other.ty.clone();
        } else if !file.format.has_own_types() {
            column.ty = crate::formats::joined(&column.ty, &other.ty, is_open);
            continue;
        }
        if column.ty != other.ty && other.ty != Type::Null && !column.ty.holds(&other.ty) {
            return Some(column.name.clone());
        }
    }
    let added = file.contents.columns().iter().filter(|column| theirs.contains_key(&*column.name));
    table.columns.extend(added.map(|column| Column { nullable: true, ..column.clone() }));
    None
}
