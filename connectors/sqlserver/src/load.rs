//! Loads rows by bulk copy where the driver supports their values, and by parameterized INSERTs otherwise.

use tiberius::{Client, ColumnData, Query, SqlBulkCopyOption, TokenRow};
use tokio::net::TcpStream;
use tokio_util::compat::Compat;
use veilflow_connectors::{Column, Result, ServerErrorKind, TableName};
use veilflow_sql::EncodedBatch;

use crate::driver_error;
use crate::values::ColumnEncoder;

const MAX_PARAMETERS: usize = 2000;
const MAX_INSERT_ROWS: usize = 1000;

pub struct Loader<'a> {
    table: String,
    columns: &'a [Column],
    names: Vec<String>,
    encoders: Vec<ColumnEncoder>,
}

impl<'a> Loader<'a> {
    pub fn new(table: &TableName, columns: &'a [Column]) -> Self {
        let bracketed = |name: &String| format!("[{}]", name.replace(']', "]]"));
        let table = table.schema.iter().chain([&table.name]).map(bracketed).collect::<Vec<_>>().join(".");
        let names = columns.iter().map(|column| bracketed(&column.name)).collect();
        Self { table, columns, names, encoders: columns.iter().map(ColumnEncoder::of).collect() }
    }

    fn row(&self, encoded_batch: &EncodedBatch, row: usize) -> Result<Vec<ColumnData<'static>>> {
        let cells = encoded_batch.row(row).zip(&self.encoders).zip(self.columns);
        let invalid_value = |column: &Column| ServerErrorKind::Value.error("SQL Server", "").within(&column.name);
        cells.map(|((cell, encoder), column)| encoder.encode(cell).ok_or_else(|| invalid_value(column))).collect()
    }

    pub async fn send(&self, client: &mut Client<Compat<TcpStream>>, encoded_batch: &EncodedBatch) -> Result<u64> {
        if self.encoders.iter().zip(&encoded_batch.columns).all(|(encoder, cells)| encoder.supports_bulk(cells)) {
            let names: Vec<&str> = self.names.iter().map(String::as_str).collect();
            let options = SqlBulkCopyOption::KeepIdentity | SqlBulkCopyOption::KeepNulls;
            let mut request =
                client.bulk_insert_with_options(&self.table, &names, options, &[]).await.map_err(driver_error)?;
            for row in 0..encoded_batch.rows {
                let mut values = TokenRow::with_capacity(names.len());
                self.row(encoded_batch, row)?.into_iter().for_each(|value| values.push(value));
                request.send(values).await.map_err(driver_error)?;
            }
            return Ok(request.finalize().await.map_err(driver_error)?.total());
        }
        let rows_per_insert = (MAX_PARAMETERS / self.names.len()).clamp(1, MAX_INSERT_ROWS);
        for start in (0..encoded_batch.rows).step_by(rows_per_insert) {
            let rows = start..encoded_batch.rows.min(start + rows_per_insert);
            let mut query = Query::new(self.insert_sql(rows.len()));
            for row in rows {
                self.row(encoded_batch, row)?.into_iter().for_each(|value| query.bind(value));
            }
            query.execute(client).await.map_err(driver_error)?;
        }
        Ok(encoded_batch.rows as u64)
    }

    /// IDENTITY_INSERT need not be turned off, because it lasts only for the call that runs the statement.
    fn insert_sql(&self, rows: usize) -> String {
        let Self { table, names, .. } = self;
        let row = |row: usize| (1..=names.len()).map(|at| format!("@P{}", row * names.len() + at)).collect::<Vec<_>>();
        let rows: Vec<String> = (0..rows).map(|index| row(index).join(", ")).collect();
        let has_identity =
            format!("OBJECTPROPERTY(OBJECT_ID(N{}), 'TableHasIdentity') = 1", veilflow_connectors::literal(table));
        let setting = match self.columns.iter().any(|column| column.counts_up) {
            true => format!("IF {has_identity} SET IDENTITY_INSERT {table} ON; "),
            false => String::new(),
        };
        format!("{setting}INSERT INTO {table} ({}) VALUES ({})", names.join(", "), rows.join("), ("))
    }
}

#[cfg(test)]
mod tests {
    use veilflow_connectors::Type;

    use super::*;

    #[test]
    fn each_cell_has_a_separate_parameter() {
        let columns = [Column::new("a]", Type::TEXT), Column::new("b", Type::TEXT)];
        let sql = Loader::new(&TableName::bare("t"), &columns).insert_sql(2);
        assert_eq!(sql, "INSERT INTO [t] ([a]]], [b]) VALUES (@P1, @P2), (@P3, @P4)");
    }
}
