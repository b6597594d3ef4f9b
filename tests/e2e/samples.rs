//! Public sample data: the Chinook database, and the Parquet project's files from other writers.

use crate::parquet::arrow;
use crate::support::{Folder, sample};

const RULES: &str = "
access: {exclude: ['*.Fax']}
mask:
  Customer.CustomerId: format_preserving
  '*.FirstName': first_name
  '*.LastName': last_name
  '*.Email': email
  '*.Phone': phone
  '*.*Address': format_preserving
  Employee.BirthDate: {policy: date_shift, days: 180}
unlisted: keep";

fn masked_chinook(target: &str) -> Folder {
    let folder = Folder::new();
    folder.copy_in(&sample("chinook/Chinook_Sqlite.sqlite"), "in.db");
    folder.copy("in.db", target, RULES);
    folder
}

/// Who bought what from whom, in columns that are not masked.
const SALES: &str = "
    SELECT InvoiceLineId, c.City, c.PostalCode, e.HireDate, t.Name FROM InvoiceLine JOIN Invoice USING (InvoiceId)
    JOIN Customer c USING (CustomerId) JOIN Employee e ON EmployeeId = SupportRepId JOIN Track t USING (TrackId)
    ORDER BY 1";

/// Pairs each masked table's rows with the source's. A customer is known by their first invoice.
const PAIRS: [(&str, &str); 3] = [
    ("Employee", "Employee m JOIN source.Employee s USING (EmployeeId)"),
    ("Invoice", "Invoice m JOIN source.Invoice s USING (InvoiceId)"),
    (
        "Customer",
        "(SELECT CustomerId, min(InvoiceId) AS first FROM Invoice GROUP BY 1) i JOIN Customer m USING (CustomerId)
         JOIN source.Invoice si ON si.InvoiceId = first JOIN source.Customer s ON s.CustomerId = si.CustomerId",
    ),
];

fn is_masked(column: &str) -> bool {
    ["CustomerId", "FirstName", "LastName", "Email", "Phone", "Address", "BillingAddress", "BirthDate"]
        .contains(&column)
}

#[track_caller]
fn assert_masked_copy(folder: &Folder, copy: &str) {
    let tables = folder.table_names("in.db");
    assert_eq!(folder.table_names(copy), tables);
    assert_eq!(folder.select(copy, "PRAGMA main.foreign_key_check"), "");
    let keys = "SELECT count(*) FROM main.sqlite_schema t, pragma_foreign_key_list(t.name, 'main')";
    assert_eq!(folder.select(copy, keys), "11");
    assert_eq!(folder.values(copy, SALES), folder.values("in.db", SALES));
    for table in tables {
        let Some((_, pairs)) = PAIRS.iter().find(|(name, _)| *name == table) else {
            folder.assert_same_rows(copy, &table);
            continue;
        };
        let count = |rows: &str| folder.select(copy, &format!("SELECT count(*) FROM {rows}")).parse::<u32>().unwrap();
        let rows = count(&format!("source.{table}"));
        assert_eq!([count(&table), count(pairs)], [rows, rows], "{table}");
        for column in folder.select("in.db", &format!("SELECT name FROM pragma_table_info('{table}')")).lines() {
            let (wrong, allowed) = match column {
                "Fax" => ("m.Fax IS NOT NULL".into(), 0),
                // A permutation may leave a few short numbers where they are.
                _ if is_masked(column) => (
                    format!("m.{column} = s.{column} OR (m.{column} IS NULL) <> (s.{column} IS NULL)"),
                    if column == "CustomerId" { rows / 10 } else { 0 },
                ),
                _ => (format!("m.{column} IS NOT s.{column}"), 0),
            };
            assert!(count(&format!("{pairs} WHERE {wrong}")) <= allowed, "{table}.{column}");
        }
    }
}

#[test]
fn chinook_is_masked_into_sqlite() {
    assert_masked_copy(&masked_chinook("out.db"), "out.db");
}

#[test]
fn chinook_is_masked_into_parquet() {
    let folder = masked_chinook("out");
    // pyarrow alone turns the files into a database, under the source's own definitions.
    folder.python(
        "import sqlite3, pyarrow.parquet as pq\n\
         source, copy = sqlite3.connect('in.db'), sqlite3.connect('read.db')\n\
         plain = lambda cell: cell if cell is None or isinstance(cell, (int, str)) else str(cell)\n\
         for name, sql in source.execute(\"SELECT name, sql FROM sqlite_schema WHERE type = 'table'\"):\n\
         \ttable = pq.read_table(f'out/{name}')\n\
         \tcopy.execute(sql)\n\
         \tcolumns, marks = ','.join(table.column_names), ','.join('?' * table.num_columns)\n\
         \tinsert = f'INSERT INTO {name} ({columns}) VALUES ({marks})'\n\
         \tcopy.executemany(insert, [list(map(plain, row.values())) for row in table.to_pylist()])\n\
         copy.commit()",
    );
    assert_masked_copy(&folder, "read.db");
    let sales = "SELECT sum(Total), typeof(min(Total)), min(InvoiceDate), count(DISTINCT CustomerId)
                 FROM 'out/Invoice/*.parquet' JOIN 'out/Customer/*.parquet' USING (CustomerId)";
    assert_eq!(folder.duckdb(sales), "2328.60|DECIMAL(10,2)|2021-01-01 00:00:00|59");

    folder.copy("out", "back.db", "");
    assert_masked_copy(&folder, "back.db");
}

#[test]
fn parquet_files_of_other_writers_arrive_exactly() {
    let folder = Folder::new();
    let samples = sample("parquet-testing");
    std::fs::create_dir(folder.path("in")).unwrap();
    for entry in std::fs::read_dir(samples).unwrap().map(Result::unwrap) {
        if let Some(stem) = entry.file_name().to_str().unwrap().strip_suffix(".parquet") {
            folder.copy_in(&entry.path(), &format!("in/{}.parquet", stem.replace('.', "_")));
        }
    }
    folder.copy("in", "out", "");
    folder.copy("in", "out.db", "");
    let counts = arrow(
        &folder,
        "for name in sorted(file[:-8] for file in os.listdir('in')):\n\
         \tcopy = load(f'out/{name}')\n\
         \tif name not in ['incorrect_map_schema', 'int96_from_spark']:\n\
         \t\tassert_same(load(f'in/{name}.parquet'), copy, name)\n\
         \tprint(name, copy.num_rows)",
    );
    assert!(counts.lines().count() > 20, "{counts}");
    for (table, rows) in counts.lines().filter_map(|line| line.split_once(' ')) {
        assert_eq!(folder.select("out.db", &format!("SELECT count(*) FROM \"{table}\"")), rows, "{table}");
    }
    // pyarrow misreads Spark's far years, and refuses the map.
    let years = "SELECT string_agg(year(a)) FROM 'out/int96_from_spark/*.parquet'";
    assert_eq!(folder.duckdb(years), "2024,2024,9999,2024,290000");
    assert_eq!(
        folder.duckdb("FROM 'out/incorrect_map_schema/*.parquet'"),
        folder.duckdb("FROM 'in/incorrect_map_schema.parquet'")
    );
}
