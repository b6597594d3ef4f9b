//! Finds the tables of a folder or file, and their columns.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use tokio::task::spawn_blocking;
use veilflow_connectors::{
    Budget, Catalog, Column, Definitions, Diagnostic, Error, ErrorKind, Result, RowSet, Table, TableName, Type,
};

use crate::blob::Blob;
use crate::data_file::{DataFile, FileLocation};
use crate::delta::DeltaLog;
use crate::formats::{Cipher, FooterCache, OpenContext, ReadOptions, sheets};
use crate::manifest::{self, Entry, Manifest};
use crate::{Format, Store, StoreLocation, lake_formats, layout, partitions};

/// Files are opened concurrently, because each open waits for the store.
const MAX_CONCURRENT_OPENS: usize = 8;

#[derive(Default)]
pub struct Discovered {
    pub catalog: Catalog,
    pub definitions: Definitions,
    pub archive: Option<veilflow_connectors::Archive>,
    pub has_manifest: bool,
    pub files: BTreeMap<TableName, Arc<[DataFile]>>,
    /// Whether some types were inferred from a sample of the values.
    pub has_guessed_types: bool,
}

/// A file that has not been opened.
pub struct UnopenedFile {
    pub location: FileLocation,
    /// `None` if the file's name does not show the format.
    pub format: Option<Format>,
    pub blake3: Option<String>,
    pub partition_values: Vec<(String, Option<String>)>,
    /// See [`OpenContext::guards_all_text`].
    pub guards_all_text: bool,
    pub deleted_rows: Option<Arc<RowSet>>,
}

impl UnopenedFile {
    pub fn new(store: &Store, object: ObjectMeta) -> Self {
        let format = format_of(&object);
        let partition_values = partitions::of_path(object.location.as_ref());
        Self { partition_values, ..Self::at(FileLocation::Stored(store.clone(), object), format) }
    }

    fn at(location: FileLocation, format: Option<Format>) -> Self {
        Self { location, format, blake3: None, partition_values: Vec::new(), guards_all_text: true, deleted_rows: None }
    }

    /// Finds a file that a manifest or a log lists, and checks its size.
    pub async fn listed(store: &Store, path: &str, bytes: u64) -> Result<Self> {
        let missing =
            || Error::new(format!("cannot read {path}: there is no such file"), "restore it from a good copy");
        let object = store.head(path).await?.ok_or_else(missing)?;
        if object.size == bytes { Ok(Self::new(store, object)) } else { Err(changed_since_written(path)) }
    }

    async fn open(self, context: OpenContext) -> Result<DataFile> {
        let Self { location, format, blake3, partition_values, guards_all_text, deleted_rows } = self;
        let context = OpenContext { guards_all_text, ..context };
        let blob = location.open().await?;
        let opened = spawn_blocking(move || {
            let format = context.read_options.format.or(format).map_or_else(|| Format::sniff(&blob), Ok)?;
            format.open(&blob, &context).map(|reader| (format, reader))
        });
        let (format, reader) = opened.await??;
        Ok(DataFile { location, format, reader, blake3, partition_values, pieces: Default::default(), deleted_rows })
    }
}

fn format_of(object: &ObjectMeta) -> Option<Format> {
    Format::from_file_name(object.location.filename()?).map(|(format, _)| format)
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

struct TableFinder {
    discovered: Discovered,
    read_options: ReadOptions,
    budget: Budget,
    footer_cache: Arc<Mutex<FooterCache>>,
}

impl Discovered {
    /// Reads standard input if `place` is `None`.
    pub async fn at(place: Option<&StoreLocation>, read_options: &ReadOptions, budget: Budget) -> Result<Self> {
        let mut finder = TableFinder::new(read_options.clone(), budget);
        let Some(place) = place else {
            let blob = spawn_blocking(standard_input).await??;
            finder.add_file("stdin", UnopenedFile::at(FileLocation::Temporary(blob), None), true).await?;
            return Ok(finder.discovered);
        };
        if let StoreLocation::Local(path) = place {
            path.metadata().map_err(|cause| Error::io(format_args!("open {place}"), &cause))?;
        }
        finder.discovered.catalog.diagnostics.extend(place.unverified());
        let parent = place.parent().open()?;
        let is_folder = place.is_local_folder() || place.name().is_empty();
        let object = if is_folder { None } else { parent.head(place.name()).await? };
        match object.filter(|object| object.size > 0 || matches!(place, StoreLocation::Local(_))) {
            Some(object) => {
                finder.add_file(layout::stem(place.name()), UnopenedFile::new(&parent, object), true).await?
            }
            None => finder.add_folder(&place.open()?).await?,
        }
        Ok(finder.discovered)
    }

    pub async fn of_table(table: Table, unopened_files: Vec<UnopenedFile>, budget: Budget) -> Result<Self> {
        let mut finder = TableFinder::new(ReadOptions::default(), budget);
        let files = finder.open(&table.name, true, unopened_files).await?;
        finder.add(table.name.clone(), Ok((table, files)));
        Ok(finder.discovered)
    }
}

/// Opens the files of a table whose definition is already known.
pub async fn open_files(
    table: &TableName,
    files: Vec<UnopenedFile>,
    cipher: Option<Cipher>,
    budget: Budget,
) -> Result<Arc<[DataFile]>> {
    Ok(TableFinder::new(ReadOptions::with_cipher(cipher), budget).open(table, true, files).await?.into())
}

/// Copies standard input to a temporary file, because a run reads its source more than once.
fn standard_input() -> Result<Blob> {
    let mut copy = veilflow_connectors::disk::scratch_file(&tempfile::env::temp_dir())?;
    std::io::copy(&mut std::io::stdin().lock(), &mut copy)
        .map_err(|cause| Error::io("keep a copy of standard input", &cause))?;
    Blob::of_file("standard input", copy)
}

impl TableFinder {
    fn new(read_options: ReadOptions, budget: Budget) -> Self {
        Self { discovered: Discovered::default(), read_options, budget, footer_cache: Arc::default() }
    }

    /// An unreadable table stays in the catalog with its error, which matters only if the flow selects the table.
    fn add(&mut self, name: TableName, mut outcome: Result<(Table, Vec<DataFile>)>) {
        if self.discovered.files.contains_key(&name) {
            self.discovered.catalog.tables.retain(|table| table.name != name);
            let message = format!("two of the source's files or folders would both be the table {name}");
            outcome = Err(Error::new(message, "rename one of them, or name one as the source"));
        }
        let (table, files) = outcome.unwrap_or_else(|error| {
            (Table { name: name.clone(), unreadable_reason: Some(error.into()), ..Default::default() }, Vec::new())
        });
        self.discovered.has_guessed_types |= files.iter().any(|file| file.format.is_textual());
        let diagnostics = files.iter().flat_map(|file| file.reader.diagnostics());
        self.discovered.catalog.diagnostics.extend(diagnostics.take(20).cloned());
        self.discovered.catalog.tables.push(table);
        self.discovered.files.insert(name, files.into());
    }

    /// See [`OpenContext::is_declared`].
    async fn open(&self, name: &TableName, is_declared: bool, files: Vec<UnopenedFile>) -> Result<Vec<DataFile>> {
        let read_options =
            if is_declared { ReadOptions::with_cipher(self.read_options.cipher) } else { self.read_options.clone() };
        let context = OpenContext {
            table: name.clone(),
            is_declared,
            guards_all_text: true,
            read_options,
            budget: self.budget,
            footer_cache: self.footer_cache.clone(),
        };
        let opened = stream::iter(files).map(move |unopened| unopened.open(context.clone()));
        opened.boxed().buffered(MAX_CONCURRENT_OPENS).try_collect().await
    }

    async fn infer_table(&self, name: TableName, unopened_files: Vec<UnopenedFile>) -> Result<(Table, Vec<DataFile>)> {
        let files = self.open(&name, false, unopened_files).await?;
        let columns = files[0].reader.columns().to_vec();
        let has_guessed_header =
            self.read_options.header_row.is_none() && columns.iter().any(|column| column.is_guessed);
        let mut table = Table { name, columns, has_guessed_header, ..Default::default() };
        for file in &files[1..] {
            if let Some(column) = merge(&mut table, file) {
                let [file_name, first] = [file, &files[0]].map(|file| file.location.name());
                let help = "the files of one table must agree: export it again, or move it to a folder of its own";
                return Err(Error::new(
                    format!("{file_name} has other columns or types than {first}, in {column}"),
                    help,
                ));
            }
        }
        // If one column disappears and another appears, the column may have been renamed.
        if files[0].format.system() != Format::Json.system()
            && files.iter().all(|file| file.missing_columns(&table).next().is_some())
        {
            let first = files[0].location.name();
            let missing = files[0].missing_columns(&table).next().map(|column| &column.name);
            let other =
                files.iter().find(|file| file.reader.columns().iter().any(|column| Some(&column.name) == missing));
            let message = format!(
                "{} has other columns or types than {first}, and no file has them all",
                other.map_or("", |file| file.location.name())
            );
            return Err(Error::new(message, "give their columns the same names, or move one to a folder of its own"));
        }
        table.columns.extend(partitions::columns(&files, &table.columns, &self.read_options));
        Ok((table, files))
    }

    /// A workbook with several sheets has a table for each.
    async fn add_file(&mut self, stem: &str, unopened: UnopenedFile, is_whole_source: bool) -> Result<()> {
        let blob = unopened.location.open().await?;
        let format = self.read_options.format.or(unopened.format);
        let budget = self.budget;
        let sheets = spawn_blocking(move || match format.map_or_else(|| Format::sniff(&blob), Ok)? {
            Format::Xlsx => sheets(&blob, budget).map(Some),
            _ => Ok(None),
        });
        let Some(sheets) = sheets.await?? else {
            let table = self.infer_table(TableName::bare(stem), vec![unopened]).await?;
            self.add(table.0.name.clone(), Ok(table));
            return Ok(());
        };
        let has_one_sheet = sheets.len() == 1;
        for (sheet, blob) in sheets {
            let name = if has_one_sheet {
                TableName::bare(stem)
            } else {
                TableName { schema: (!is_whole_source).then(|| stem.into()), name: sheet }
            };
            let unopened = UnopenedFile::at(FileLocation::Temporary(blob), Some(Format::Xlsx));
            self.add(name.clone(), self.infer_table(name, vec![unopened]).await);
        }
        Ok(())
    }

    async fn add_folder(&mut self, store: &Store) -> Result<()> {
        let mut objects = store.list("").await?;
        if objects.is_empty() && matches!(store.place, StoreLocation::Cloud { .. }) {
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
        for (folder, reason) in lake_formats::remove_unsupported_tables(&mut objects) {
            let folder = if folder.is_empty() { store.place.name() } else { folder.trim_end_matches('/') };
            self.add(layout::table_name(folder), Err(reason));
        }
        lake_formats::keep_committed(store, &mut objects).await?;
        if objects.iter().any(|object| object.location.as_ref() == veilflow_connectors::Archive::FILE_NAME) {
            let archive = store.read(veilflow_connectors::Archive::FILE_NAME).await?;
            let manifest = store.read(manifest::FILE_NAME).await?;
            let [archive, manifest] = [archive, manifest].map(|file| file.map(|(bytes, _)| bytes).unwrap_or_default());
            self.discovered.archive = Some(veilflow_connectors::Archive::parse(&archive, &manifest)?);
        }
        let has_manifest = objects.iter().any(|object| object.location.as_ref() == manifest::FILE_NAME);
        objects.retain(|object| !is_hidden(object) && !crate::delta::has_delta_suffix(object));
        let skipped = match if has_manifest { Manifest::read(store).await? } else { None } {
            Some((manifest, _)) => {
                let listed: HashSet<&str> = manifest.paths().collect();
                objects.retain(|object| !listed.contains(object.location.as_ref()));
                self.discovered.definitions = manifest.definitions;
                self.discovered.has_manifest = true;
                for entry in manifest.tables {
                    self.add(entry.table.name.clone(), self.listed_table(store, entry).await);
                }
                objects
            }
            None => self.add_without_manifest(store, objects).await,
        };
        if let Some(first) = skipped.first() {
            let message = format!("{} of the source's files, such as {}, are not read", skipped.len(), first.location);
            let help =
                "a table's files must share one known format; with a manifest, only those that it lists are read";
            self.discovered.catalog.diagnostics.push(Diagnostic::warning(message, help));
        }
        Ok(())
    }

    /// Groups files into tables by their paths. Returns the files that belong to no table.
    async fn add_without_manifest(&mut self, store: &Store, objects: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
        let mut tables = BTreeMap::<TableName, Vec<ObjectMeta>>::new();
        let mut skipped = Vec::new();
        for object in objects {
            let path = object.location.as_ref();
            let format = format_of(&object);
            // Hive writes its files with no extension.
            let has_no_extension = object.location.extension().is_none() && path.contains('/');
            let is_readable = format.is_some_and(|format| {
                self.read_options.format.is_none_or(|given_format| given_format.system() == format.system())
            });
            if !has_no_extension && !is_readable {
                skipped.push(object);
                continue;
            }
            let name = match path.split_once('/') {
                Some((folder, _)) if folder.contains('=') => layout::table_name(store.place.name()),
                Some((folder, _)) => layout::table_name(folder),
                None => TableName::bare(layout::stem(path)),
            };
            tables.entry(name).or_default().push(object);
        }
        for (name, mut objects) in tables {
            let format = objects.iter().map(|object| format_of(object).unwrap_or(Format::Parquet)).min();
            let has_other_format =
                |object: &mut ObjectMeta| format_of(object).is_some_and(|named| Some(named) != format);
            skipped.extend(objects.extract_if(.., has_other_format));
            let unopened_files: Vec<UnopenedFile> =
                objects.into_iter().map(|object| UnopenedFile::new(store, object)).collect();
            if format != Some(Format::Xlsx) {
                self.add(name.clone(), self.infer_table(name, unopened_files).await);
                continue;
            }
            for unopened in unopened_files {
                let stem = layout::stem(unopened.location.name()).replace('/', ".");
                if let Err(error) = self.add_file(&stem, unopened, false).await {
                    self.add(TableName::bare(stem), Err(error));
                }
            }
        }
        skipped
    }

    async fn listed_table(&self, store: &Store, entry: Entry) -> Result<(Table, Vec<DataFile>)> {
        let mut unopened_files = Vec::new();
        for file in entry.files {
            unopened_files.push(UnopenedFile {
                blake3: Some(file.blake3),
                guards_all_text: file.guarded_formulas.is_some(),
                ..UnopenedFile::listed(store, &file.path, file.bytes).await?
            });
        }
        let files = self.open(&entry.table.name, true, unopened_files).await?;
        let is_needed = |column: &Column| !column.absent && !entry.partition_by.contains(&column.name);
        match files.iter().find(|file| file.format.is_typed() && file.missing_columns(&entry.table).any(is_needed)) {
            Some(file) => Err(changed_since_written(file.location.name())),
            None => Ok((entry.table, files)),
        }
    }

    async fn delta_table(&self, store: &Store, folder: &str, name: TableName) -> Result<(Table, Vec<DataFile>)> {
        let log = DeltaLog::open(store, folder).await?;
        let table = log.readable_table(&name)?;
        let mut unopened_files = Vec::new();
        for file in log.files() {
            let deleted_rows = log.deleted_rows(&file).await?.map(Arc::new);
            unopened_files.push(UnopenedFile { deleted_rows, ..log.unopened(store, &file).await? });
        }
        let mut files = self.open(&name, true, unopened_files).await?;
        if let Some(mapping) = log.column_mapping()? {
            files.iter_mut().try_for_each(|file| mapping.apply_to(file))?;
        }
        Ok((table, files))
    }
}

/// Widens a table's columns to fit another file's. Returns the name of a column whose types conflict.
fn merge(table: &mut Table, file: &DataFile) -> Option<String> {
    let is_json = file.format.system() == Format::Json.system();
    let stored = file.stored_names(table);
    let mut file_columns: HashMap<&str, &Column> =
        file.reader.columns().iter().map(|column| (&*column.name, column)).collect();
    for (column, name) in table.columns.iter_mut().zip(&stored) {
        let Some(other) = name.and_then(|name| file_columns.remove(name)) else {
            column.nullable = true;
            continue;
        };
        column.nullable |= other.nullable;
        column.unreadable_reason = column.unreadable_reason.take().or(other.unreadable_reason.clone());
        if column.ty == Type::Null || other.ty.holds(&column.ty) && file.format.is_typed() {
            column.ty = other.ty.clone();
        } else if !file.format.is_typed() {
            column.ty = crate::formats::common_type(&column.ty, &other.ty, is_json);
            continue;
        }
        if column.ty != other.ty && other.ty != Type::Null && !column.ty.holds(&other.ty) {
            return Some(column.name.clone());
        }
    }
    let added = file.reader.columns().iter().filter(|column| file_columns.contains_key(&*column.name));
    table.columns.extend(added.map(|column| Column { nullable: true, ..column.clone() }));
    None
}
