//! Reads the catalog through ODBC's catalog functions, whose results have the same columns for every driver.

use odbc_api::handles::{AsStatementRef, Statement};
use odbc_api::sys::{HStmt, SqlReturn};
use odbc_api::{Cursor, CursorImpl, Preallocated};
use veilflow_connectors::Result;
use veilflow_sql::{Listing, RowSink};

use crate::session::{OdbcSession, driver_error, read_rows};

type Rows = Vec<Vec<String>>;

const SYSTEM_SCHEMAS: &str = "dbc definition_schema information_schema nullid pg_catalog pg_toast qsys qsys2 sqlj sys \
    sys_calendar sysadmin sysbar syscat sysfun sysibm sysibmadm sysibminternal sysibmts sysjdbc syslib sysproc \
    syspublic sysspatial sysstat systools sysudtlib sysuif sysxml td_server_db td_sysfnlib td_sysgpl td_sysxml";

// odbc-api has no binding for this function.
unsafe extern "system" {
    fn SQLStatisticsW(
        statement: HStmt,
        catalog: *const u16,
        catalog_length: i16,
        schema: *const u16,
        schema_length: i16,
        table: *const u16,
        table_length: i16,
        unique: u16,
        reserved: u16,
    ) -> SqlReturn;
}

fn text_rows(cursor: Result<impl Cursor, odbc_api::Error>, width: usize) -> Result<Rows> {
    let cursor = cursor.map_err(driver_error)?;
    RowSink::gather(width, |rows| read_rows(cursor, rows))
}

fn owned_row(cells: &[&str]) -> Vec<String> {
    cells.iter().map(|&cell| cell.into()).collect()
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "1" } else { "0" }
}

/// Lists a table's indexes. The result is empty if the driver cannot report them.
fn statistics(statement: &mut Preallocated<impl AsStatementRef>, schema: &str, table: &str) -> Result<Rows> {
    const ALL_INDEXES: u16 = 1;
    let [schema, table]: [Vec<u16>; 2] = [schema, table].map(|name| name.encode_utf16().collect());
    let handle = statement.as_stmt_ref();
    let schema_start = if schema.is_empty() { std::ptr::null() } else { schema.as_ptr() };
    // SAFETY: the statement is open and idle, and each name lives through the call with the length that is given.
    let outcome = unsafe {
        SQLStatisticsW(
            handle.as_sys(),
            std::ptr::null(),
            0,
            schema_start,
            schema.len() as i16,
            table.as_ptr(),
            table.len() as i16,
            ALL_INDEXES,
            0,
        )
    };
    if ![SqlReturn::SUCCESS, SqlReturn::SUCCESS_WITH_INFO].contains(&outcome) {
        return Ok(Vec::new());
    }
    // SAFETY: the call succeeded, so the statement has a result.
    text_rows(Ok(unsafe { CursorImpl::new(handle) }), 13)
}

pub fn list(session: &mut OdbcSession, listing: Listing) -> Result<Rows> {
    if listing == Listing::Whoami {
        // Many servers may report the same name, so add the address from the connection string.
        let identity = listing.by_query(session)?.pop().unwrap_or_else(|| vec![String::new(); 2]);
        let address =
            session.label.split([':', ';']).filter(|part| !part.starts_with("driver=")).collect::<Vec<_>>().join(";");
        return Ok(vec![vec![format!("{} {address}", identity[0]), identity[1].clone()]]);
    }
    let catalog = session.connection.current_catalog().unwrap_or_default();
    let mut statement = session.connection.preallocate().map_err(driver_error)?;
    let is_user_schema =
        |schema: &str| !SYSTEM_SCHEMAS.split(' ').any(|system_schema| schema.eq_ignore_ascii_case(system_schema));
    let mut tables = text_rows(statement.tables_cursor(&catalog, "%", "%", "TABLE,VIEW"), 4)?;
    tables.retain(|row| is_user_schema(&row[1]));
    let mut listed = Vec::new();
    for table in &tables {
        let (schema, name) = (table[1].as_str(), table[2].as_str());
        match listing {
            Listing::Tables => listed.push(owned_row(&[schema, name, table[3].get(..1).unwrap_or_default(), ""])),
            // The driver treats the names as patterns, so they may match other tables too.
            Listing::Columns => {
                let rows = text_rows(statement.columns_cursor(&catalog, schema, &name.replace('\\', "_"), "%"), 13)?;
                listed.extend(rows.iter().filter(|row| row[1] == schema && row[2] == name).map(|row| column_row(row)));
            }
            Listing::Indexes if table[3] == "TABLE" => {
                let key_schema = Some(schema).filter(|schema| !schema.is_empty());
                let mut key = text_rows(statement.primary_keys_cursor(None, key_schema, name), 6)?;
                key.sort_by_key(|row| row[4].parse::<u32>().ok());
                listed.extend(key.iter().map(|row| owned_row(&[schema, name, &row[5], "P", &row[3], ""])));
                let is_secondary_index =
                    |row: &&Vec<String>| row[6] != "0" && key.iter().all(|key_row| key_row[5] != row[5]);
                listed.extend(statistics(&mut statement, schema, name)?.iter().filter(is_secondary_index).map(|row| {
                    let kind = [["I", "i"], ["U", "u"]][usize::from(row[3] == "0")][usize::from(!row[12].is_empty())];
                    owned_row(&[schema, name, &row[5], kind, &row[8], flag(row[9] == "D")])
                }));
            }
            Listing::ForeignKeys if table[3] == "TABLE" => {
                let rows = text_rows(statement.foreign_keys_cursor("", "", "", &catalog, schema, name), 12)?;
                listed.extend(foreign_keys(rows));
            }
            _ => {}
        }
    }
    if listing == Listing::Schemas {
        let schemas = text_rows(statement.tables_cursor("", "%", "", ""), 2)?;
        listed.extend(schemas.iter().chain(&tables).map(|row| owned_row(&[&row[1]])));
    }
    Ok(listed)
}

fn column_row(row: &[String]) -> Vec<String> {
    const SIZED_TYPE_CODES: [&str; 6] = ["1", "12", "-8", "-9", "-2", "-3"];
    let name = row[5].to_lowercase();
    let size = &row[6];
    let base_type = name.trim_end_matches(" identity").replace("()", "");
    let ty = match (row[4].as_str(), base_type.split_once(" for bit")) {
        _ if base_type.contains('(') || ["bytea", "bool", "text"].contains(&base_type.as_str()) => base_type.clone(),
        (_, Some((start, rest))) => format!("{}({size}) for bit{rest}", start.trim_end()),
        ("2" | "3", _) if !row[8].is_empty() && !base_type.contains("money") => {
            format!("{base_type}({size},{})", row[8])
        }
        (code, _) if SIZED_TYPE_CODES.contains(&code) => format!("{base_type}({size})"),
        _ => base_type.clone(),
    };
    let is_identity = name.contains("identity") || name.contains("serial");
    owned_row(&[&row[1], &row[2], &row[3], &ty, flag(row[10] != "0"), &row[12], flag(is_identity), "", ""])
}

/// Converts one table's foreign keys. If the driver reports no names, keys to the same parent are distinguished by the
/// order in which their rows occur.
fn foreign_keys(rows: Vec<Vec<String>>) -> Vec<Vec<String>> {
    const ACTIONS: [&str; 5] = ["CASCADE", "RESTRICT", "SET NULL", "NO ACTION", "SET DEFAULT"];
    let action = |code: &String| ACTIONS.get(code.parse().unwrap_or(3)).copied().unwrap_or_default();
    let mut keys = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        let occurrence =
            rows[..at].iter().filter(|earlier_row| earlier_row[1..3] == row[1..3] && earlier_row[8] == row[8]).count();
        let name = if row[11].is_empty() { format!("\0{} {} {occurrence}", row[1], row[2]) } else { row[11].clone() };
        let child = [&*row[5], &row[6], &name, &row[7]];
        let parent = [&*row[1], &row[2], &row[3]];
        let key = owned_row(&[&child[..], &parent, &[action(&row[9]), action(&row[10])]].concat());
        keys.push((row[8].parse::<u32>().ok(), key));
    }
    keys.sort_by(|one, other| (&one.1[2], one.0).cmp(&(&other.1[2], other.0)));
    keys.into_iter().map(|(_, key)| key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_keys_with_no_names_stay_two() {
        let row = |column: &str, parent: &str, position: &str| {
            ["", "dbo", "p", parent, "", "dbo", "c", column, position, "3", "0", ""].map(String::from).to_vec()
        };
        let keys =
            foreign_keys(vec![row("a1", "k1", "1"), row("b1", "k1", "1"), row("a2", "k2", "2"), row("b2", "k2", "2")]);
        let grouped: Vec<Vec<&str>> = keys
            .chunk_by(|one, other| one[2] == other[2])
            .map(|key| key.iter().map(|row| &*row[3]).collect())
            .collect();
        assert_eq!(grouped, [["a1", "a2"], ["b1", "b2"]]);
    }
}
