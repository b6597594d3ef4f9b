//! Reads a table with column mapping, whose files store each column and field under a physical name.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, RecordBatch, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::error::ArrowError;
use deltalake_core::kernel::engine::arrow_conversion::TryIntoArrow;
use veilflow_connectors::{Column, Error, Result, Scan};

use super::DeltaLog;
use crate::blob::Blob;
use crate::data_file::DataFile;
use crate::formats::reader::{BatchIter, FormatReader, Piece, ReadRequest, batch_of};

/// The table's fields by their logical names. Each has its physical name in its metadata.
#[derive(Clone)]
pub struct ColumnMapping(Arc<HashMap<String, FieldRef>>);

fn physical_name(field: &Field) -> &String {
    field.metadata().get("delta.columnMapping.physicalName").unwrap_or(field.name())
}

impl DeltaLog {
    pub fn column_mapping(&self) -> Result<Option<ColumnMapping>> {
        let Some(state) = &self.state else { return Ok(None) };
        if state.metadata().configuration().get("delta.columnMapping.mode").is_none_or(|mode| mode == "none") {
            return Ok(None);
        }
        let schema: Schema = state.schema().as_ref().try_into_arrow().map_err(|error| self.error(error))?;
        let fields = schema.fields().iter().map(|field| (field.name().clone(), field.clone()));
        Ok(Some(ColumnMapping(Arc::new(fields.collect()))))
    }
}

impl ColumnMapping {
    /// Makes a file show its columns and its partition values under their logical names.
    pub fn apply_to(&self, file: &mut DataFile) -> Result<()> {
        let logical_names: HashMap<&String, &String> =
            self.0.iter().map(|(name, field)| (physical_name(field), name)).collect();
        let rename =
            |column: &Column| Some(Column { name: (*logical_names.get(&column.name)?).clone(), ..column.clone() });
        let columns: Vec<Column> = file.reader.columns().iter().filter_map(rename).collect();
        if columns.is_empty() {
            let message =
                format!("{} has none of its table's columns under their physical names", file.location.name());
            return Err(Error::new(message, "run `OPTIMIZE` on the table, which writes its files again"));
        }
        for (name, _) in &mut file.partition_values {
            if let Some(logical_name) = logical_names.get(name) {
                name.clone_from(logical_name);
            }
        }
        file.reader = Arc::new(MappedReader { stored: file.reader.clone(), columns, mapping: self.clone() });
        Ok(())
    }
}

struct MappedReader {
    stored: Arc<dyn FormatReader>,
    columns: Vec<Column>,
    mapping: ColumnMapping,
}

impl FormatReader for MappedReader {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn min_memory_bytes(&self) -> u64 {
        self.stored.min_memory_bytes()
    }

    fn pieces(&self, blob: &Blob) -> Result<Vec<Piece>> {
        self.stored.pieces(blob)
    }

    fn read(&self, request: ReadRequest) -> Result<BatchIter> {
        let logical = request.scan.schema.clone();
        let fields = logical.fields().iter().map(|field| as_stored(field, &self.mapping.0[field.name()]));
        let scan = Scan { schema: Schema::new(fields.collect::<Vec<_>>()).into(), ..request.scan.clone() };
        let rename = move |batch: RecordBatch| {
            let columns = batch.columns().iter().zip(logical.fields());
            let columns =
                columns.map(|(values, field)| with_names_of(values.to_data(), field.data_type()).map(make_array));
            batch_of(logical.clone(), columns.collect::<Result<_, _>>().map_err(Error::internal)?, batch.num_rows())
        };
        Ok(Box::new(self.stored.read(ReadRequest { scan: &scan, ..request })?.map(move |batch| rename(batch?))))
    }
}

/// Gives a field, and those inside it, the physical names that the log's field has.
fn as_stored(wanted: &FieldRef, logged: &FieldRef) -> FieldRef {
    with_stored_children(wanted, logged).as_ref().clone().with_name(physical_name(logged)).into()
}

fn with_stored_children(wanted: &FieldRef, logged: &FieldRef) -> FieldRef {
    let data_type = match (wanted.data_type(), logged.data_type()) {
        (DataType::Struct(fields), DataType::Struct(logged)) => {
            DataType::Struct(fields.iter().zip(logged).map(|(field, logged)| as_stored(field, logged)).collect())
        }
        (DataType::List(item), DataType::List(logged)) => DataType::List(with_stored_children(item, logged)),
        (DataType::Map(pair, is_sorted), DataType::Map(logged, _)) => {
            DataType::Map(with_stored_children(pair, logged), *is_sorted)
        }
        _ => return wanted.clone(),
    };
    wanted.as_ref().clone().with_data_type(data_type).into()
}

/// Gives values a type that differs from theirs only in the names of its fields.
fn with_names_of(data: ArrayData, data_type: &DataType) -> Result<ArrayData, ArrowError> {
    let fields: &[FieldRef] = match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(item) | DataType::Map(item, _) => std::slice::from_ref(item),
        _ => return Ok(data),
    };
    let children =
        data.child_data().iter().zip(fields).map(|(child, field)| with_names_of(child.clone(), field.data_type()));
    let children = children.collect::<Result<_, _>>()?;
    data.into_builder().data_type(data_type.clone()).child_data(children).build()
}
