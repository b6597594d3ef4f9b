//! Masked copies of Pagila and Chinook.

use super::{COLUMNS, Database, KEYS, assert_same_lines, literal};
use crate::support::{Folder, sample};

const PAGILA_FLOW: &str = "
mask:
  customer.customer_id: format_preserving
  '*.first_name': first_name
  '*.last_name': last_name
  '*.email': email
  address.phone: phone
  staff.password: hash
  staff.picture: set_null
  customer.create_date: date_shift
unlisted: keep
";
const PAGILA_MASKED: &str = "'{customer_id,first_name,last_name,email,phone,password,picture,create_date}'::text[]";
/// Tells customers apart by columns that are not masked, and reaches their rentals and payments by one that is.
const SPENDING: &str = "
    SELECT address_id, count(*), sum(amount), sum(rental_id)
    FROM customer JOIN rental USING (customer_id) JOIN payment USING (customer_id, rental_id) GROUP BY 1 ORDER BY 1";

pub fn pagila() -> Database {
    let include = |file| format!("\\i {}\n", literal(sample(file).to_str().unwrap()));
    Database::with(&["pagila/pagila-schema.sql", "pagila/pagila-data.sql"].map(include).concat())
}

#[track_caller]
fn assert_is_masked_pagila(source: &Database, target: &Database) {
    let tables = source.sql(
        "SELECT relname FROM pg_class
         WHERE relkind IN ('r', 'p') AND NOT relispartition AND relnamespace = 'public'::regnamespace",
    );
    assert_eq!(tables.lines().count(), 15);
    for table in tables.lines() {
        source.has_same_rows(target, &format!("(SELECT to_jsonb(t) - {PAGILA_MASKED} FROM {table} t)"));
    }
    source.agrees_with(target, COLUMNS);
    source.agrees_with(target, SPENDING);

    // Pagila declares the foreign keys of `payment` on its partitions alone.
    let keys = target.sql(KEYS);
    for key in source.sql(KEYS).lines() {
        assert!(keys.lines().any(|target_key| target_key == key), "no {key} in:\n{keys}");
    }
    let orphan = "INSERT INTO payment VALUES (1, -1, 1, 1, 0, '2022-03-03')";
    target.try_sql(orphan).says("violates foreign key");

    for (column, rows, least_changed) in [
        ("customer_id", "customer ORDER BY address_id", 0.95),
        ("upper(first_name)", "customer ORDER BY address_id", 0.95),
        ("upper(last_name)", "customer ORDER BY address_id", 0.95),
        ("email", "customer ORDER BY address_id", 1.0),
        ("create_date", "customer ORDER BY address_id", 1.0),
        ("phone", "address WHERE phone <> '' ORDER BY address_id", 1.0),
        ("password", "staff ORDER BY staff_id", 1.0),
    ] {
        let query = format!("SELECT {column} FROM {rows}");
        assert_changed(&source.sql(&query), &target.sql(&query), least_changed, column);
    }
    assert_eq!(target.sql("SELECT count(picture) FROM staff"), "0");
}

#[track_caller]
fn assert_changed(before: &str, after: &str, least_share: f64, column: &str) {
    let rows = before.lines().count();
    let changed = before.lines().zip(after.lines()).filter(|(old, new)| old != new && !new.is_empty()).count();
    assert!(rows > 0 && changed as f64 >= least_share * rows as f64, "{column}: {changed} of {rows} changed");
}

#[test]
fn pagila_to_postgres() {
    let source = pagila();
    let target = Database::new();
    Folder::new().copy(&source.url(), &target.url(), PAGILA_FLOW);
    assert_is_masked_pagila(&source, &target);
}

#[test]
fn pagila_to_parquet_and_on_to_postgres() {
    let folder = Folder::new();
    let source = pagila();
    let target = Database::new();
    folder.copy(&source.url(), "out", PAGILA_FLOW);
    let views: String = ["customer", "rental", "payment", "film"]
        .map(|table| format!("CREATE VIEW {table} AS FROM 'out/{table}/*.parquet';"))
        .concat();
    let films = "SELECT film_id, title, release_year, rental_rate, rating, special_features[2], fulltext,
                        last_update::text FROM film ORDER BY 1";
    for query in [SPENDING, films] {
        assert_same_lines(&source.sql(query), &folder.duckdb(&format!("{views} {query}")), query);
    }
    let emails = "SELECT email FROM customer ORDER BY address_id";
    assert_changed(&source.sql(emails), &folder.duckdb(&format!("{views} {emails}")), 1.0, "email");

    folder.copy("out", &target.url(), "");
    assert_is_masked_pagila(&source, &target);
}

#[test]
fn chinook_from_sqlite() {
    let (folder, target) = (Folder::new(), Database::new());
    folder.write("chinook.db", std::fs::read(sample("chinook/Chinook_Sqlite.sqlite")).unwrap());
    let flow = "mask: {'*.Email': email, '*.Phone': phone, '*.LastName': last_name}\nunlisted: keep";
    folder.copy("sqlite:chinook.db", &target.url(), flow);

    let source = folder.sqlite("chinook.db");
    let lines = |query: &str| -> Vec<String> {
        source.prepare(query).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let tables = lines("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1");
    assert_eq!(tables.len(), 11);
    for table in &tables {
        // PostgreSQL parses SQLite's own JSON for each row into the table's row type, and compares.
        let kept = lines(&format!(
            "SELECT name FROM pragma_table_info('{table}') WHERE name NOT IN ('Email', 'Phone', 'LastName')"
        ));
        let pairs = kept.iter().map(|name| format!("'{name}', {name}")).collect::<Vec<_>>().join(", ");
        let json = literal(&lines(&format!("SELECT json_group_array(json_object({pairs})) FROM {table}"))[0]);
        let columns = format!("\"{}\"", kept.join("\", \""));
        let differences = format!(
            r#"WITH old AS (SELECT {columns} FROM json_populate_recordset(NULL::"{table}", {json})),
                    new AS (SELECT {columns} FROM "{table}")
               (TABLE old EXCEPT ALL TABLE new) UNION ALL (TABLE new EXCEPT ALL TABLE old) LIMIT 3"#
        );
        assert_eq!(target.sql(&differences), "", "{table}");
    }
    let emails = r#"SELECT "Email" FROM "Customer" ORDER BY "CustomerId""#;
    assert_changed(&lines(emails).join("\n"), &target.sql(emails), 1.0, "Email");

    let not_null = lines(
        "SELECT t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c
         WHERE t.type = 'table' AND c.\"notnull\" ORDER BY 1",
    );
    let found = "SELECT table_name || '.' || column_name FROM information_schema.columns
                 WHERE table_schema = 'public' AND is_nullable = 'NO' ORDER BY 1";
    assert_eq!(target.sql(found), not_null.join("\n"));
    let keys = target.sql(KEYS);
    assert_eq!(["PRIMARY KEY", "FOREIGN KEY", "NOT VALID"].map(|words| keys.matches(words).count()), [11, 11, 0]);
    let types = r#"SELECT pg_typeof("InvoiceDate"), pg_typeof("Total") FROM "Invoice" LIMIT 1"#;
    assert_eq!(target.sql(types), "timestamp without time zone|numeric");
}
