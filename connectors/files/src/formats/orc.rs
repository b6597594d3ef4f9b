//! Reads ORC, a stripe at a time.

use orc_rust::projection::ProjectionMask;
use orc_rust::statistics::{ColumnStatistics, TypeStatistics};
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};
use veilflow_connectors::{Budget, Column, Error, Result, Type, Unit};

use super::OpenContext;
use crate::blob::{Blob, BlobReader};
use crate::formats::reader::{BatchIter, FormatReader, Piece, ReadRequest, columns_of, conform, slice_rows, span};

const TITLE: &str = "ORC";

impl orc_rust::reader::ChunkReader for Blob {
    type T = BlobReader;

    fn len(&self) -> u64 {
        self.len
    }

    fn get_read(&self, start: u64) -> std::io::Result<BlobReader> {
        Ok(self.reader(start..self.len, 8 << 10))
    }

    fn get_bytes(&self, start: u64, length: u64) -> std::io::Result<bytes::Bytes> {
        self.bytes(start..start.saturating_add(length))
    }
}

pub struct OrcFile {
    columns: Vec<Column>,
    stripes: Vec<Piece>,
    min_memory_bytes: u64,
}

fn text_bytes(column: &ColumnStatistics) -> u64 {
    match column.type_statistics() {
        Some(TypeStatistics::String { sum, .. } | TypeStatistics::Binary { sum }) => (*sum).max(0) as u64,
        _ => 0,
    }
}

impl OrcFile {
    pub fn open(blob: &Blob, context: &OpenContext) -> Result<Self> {
        let file = blob.with_large_stack(|| Self::read_footer(blob, context))?;
        context.budget.check_part_size(file.min_memory_bytes, || format!("{} has a stripe", blob.name)).map(|()| file)
    }

    fn read_footer(blob: &Blob, context: &OpenContext) -> Result<Self> {
        let open = || {
            ArrowReaderBuilder::try_new(blob.clone())
                .map(|builder| builder.with_timestamp_precision(TimestampPrecision::Microsecond))
        };
        let (schema, builder) = blob.try_decode(TITLE, || open().map(|builder| (builder.schema(), builder)))?;
        let stripes = builder.file_metadata().stripe_metadatas();
        let pieces = stripes.iter().map(|stripe| Piece {
            range: stripe.offset()..stripe.offset().saturating_add(1),
            // Count the decoded size of text, or highly compressed text would produce batches of unbounded size.
            bytes: stripe
                .data_length()
                .saturating_mul(4)
                .max(stripe.column_statistics().iter().map(text_bytes).fold(0, u64::saturating_add)),
            rows: stripe.number_of_rows(),
            is_counted: true,
        });
        let min_memory_bytes = stripes.iter().map(|stripe| stripe.data_length()).max().unwrap_or(0);
        let columns = columns_of(&schema, &context.table, &blob.name)?;
        Ok(Self { columns, stripes: pieces.collect(), min_memory_bytes })
    }
}

impl FormatReader for OrcFile {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn min_memory_bytes(&self) -> u64 {
        self.min_memory_bytes
    }

    fn pieces(&self, _: &Blob) -> Result<Vec<Piece>> {
        Ok(self.stripes.clone())
    }

    fn read(&self, ReadRequest { blob, scan, pieces, window, budget }: ReadRequest) -> Result<BatchIter> {
        let names: Vec<&String> = scan.schema.fields().iter().map(|field| field.name()).collect();
        // The reader uses one precision for all timestamps, and fails if a value would be truncated.
        let with_unit = |wanted: Unit| {
            scan.columns.iter().find_map(|carried| match &scan.table.columns[carried.column].ty {
                Type::Timestamp { unit, zone } if *unit == wanted => {
                    let finer = Type::Timestamp { unit: Unit::Nanosecond, zone: zone.clone() };
                    Some(Error::type_mismatch_error(&scan.table.label(carried.column), carried.column, finer))
                }
                _ => None,
            })
        };
        let has_nanoseconds = with_unit(Unit::Nanosecond).is_some();
        let too_coarse = with_unit(Unit::Microsecond);
        too_coarse.clone().filter(|_| has_nanoseconds).map_or(Ok(()), Err)?;
        let row_bytes = pieces.iter().map(|piece| piece.bytes / piece.rows.max(1)).max().unwrap_or(0) as usize + 1;
        let precision = if has_nanoseconds { TimestampPrecision::Nanosecond } else { TimestampPrecision::Microsecond };
        let bytes = span(pieces);
        let mut reader = blob.try_decode(TITLE, || {
            let builder = ArrowReaderBuilder::try_new(blob.clone())?;
            let projection = ProjectionMask::named_roots(builder.file_metadata().root_data_type(), &names);
            let builder = builder
                .with_projection(projection)
                .with_timestamp_precision(precision)
                .with_batch_size((budget.batch_bytes() / row_bytes).clamp(1, Budget::BATCH_ROWS))
                .with_file_byte_range(bytes.start as usize..bytes.end as usize);
            Ok::<_, orc_rust::error::OrcError>(builder.build())
        })?;
        let scan = scan.clone();
        let mut next = move || blob.try_decode(TITLE, || reader.next().transpose());
        let batches = std::iter::from_fn(move || next().transpose())
            .map(move |batch| conform(&batch.map_err(|error| too_coarse.clone().unwrap_or(error))?, &scan, budget));
        Ok(slice_rows(Box::new(batches), window))
    }
}
