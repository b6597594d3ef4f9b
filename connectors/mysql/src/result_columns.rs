//! Describes the columns of a query's result, using their types in the wire protocol.

use mysql::consts::{ColumnFlags, ColumnType};
use mysql::prelude::Queryable;
use veilflow_connectors::rows::side_effects_error;
use veilflow_connectors::{Catalog, Column, NativeColumn, Result, Type};
use veilflow_sql::Session;

use crate::SYSTEM;
use crate::session::{MySqlSession, driver_error};

/// The built-in functions with side effects that a read-only transaction does not prevent.
const SIDE_EFFECT_FUNCTIONS: [&str; 2] = ["get_lock", "load_file"];
const BINARY_CHARACTER_SET: u16 = 63;

pub fn describe(session: &mut MySqlSession, sql: &str, functions: &[String], catalog: &Catalog) -> Result<Vec<Column>> {
    if let Some(function) = functions.iter().find(|name| SIDE_EFFECT_FUNCTIONS.contains(&name.as_str())) {
        return Err(side_effects_error(function));
    }
    let dialect = session.dialect();
    let statement = session.connection.prep(sql).map_err(driver_error)?;
    let column = |result: &mysql::Column| {
        let type_name = type_name(result);
        let ty = match dialect.parse_native_type(&type_name).neutral() {
            Type::Text { .. } if let Some(ty @ (Type::Json | Type::Uuid)) = stored_type(result, catalog) => ty.clone(),
            ty => ty,
        };
        let native = Some(NativeColumn { system: SYSTEM.into(), type_name, ..NativeColumn::default() });
        Column { native, ..Column::new(result.name_str(), ty) }
    };
    Ok(statement.columns().iter().map(column).collect())
}

/// Looks up a result column's type in the catalog, because MariaDB sends JSON and UUIDs as plain text.
fn stored_type<'a>(result: &mysql::Column, catalog: &'a Catalog) -> Option<&'a Type> {
    let table = catalog.tables.iter().find(|table| table.name.name == result.org_table_str())?;
    Some(&table.columns[table.column_index(&result.org_name_str())?].ty)
}

fn type_name(result: &mysql::Column) -> String {
    use ColumnType::*;
    let sign = if result.flags().contains(ColumnFlags::UNSIGNED_FLAG) { " unsigned" } else { "" };
    let is_stored = !result.org_table_ref().is_empty();
    match result.column_type() {
        MYSQL_TYPE_TINY if result.column_length() == 1 && is_stored => "tinyint(1)".into(),
        MYSQL_TYPE_TINY => format!("tinyint{sign}"),
        MYSQL_TYPE_SHORT => format!("smallint{sign}"),
        MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => format!("int{sign}"),
        MYSQL_TYPE_LONGLONG => format!("bigint{sign}"),
        MYSQL_TYPE_YEAR => "year".into(),
        MYSQL_TYPE_BIT => format!("bit({})", result.column_length()),
        MYSQL_TYPE_FLOAT => "float".into(),
        MYSQL_TYPE_DOUBLE => "double".into(),
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // The length includes the sign and the decimal point.
            let digits =
                result.column_length().saturating_sub(u32::from(sign.is_empty()) + u32::from(result.decimals() > 0));
            format!("decimal({digits},{})", result.decimals())
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date".into(),
        MYSQL_TYPE_TIME => "time".into(),
        MYSQL_TYPE_DATETIME => "datetime".into(),
        MYSQL_TYPE_TIMESTAMP => "timestamp".into(),
        MYSQL_TYPE_JSON => "json".into(),
        _ if result.character_set() == BINARY_CHARACTER_SET => "longblob".into(),
        _ => "longtext".into(),
    }
}
