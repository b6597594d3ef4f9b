//! Parquet as a source: every type and encoding that pyarrow writes, and the layouts of folders.

use crate::support::Folder;

/// Runs a script that can use `arrow_tables.py`.
#[track_caller]
pub fn arrow(folder: &Folder, script: &str) -> String {
    folder.python(&format!("{}\n{script}", include_str!("arrow_tables.py")))
}

/// Every file that the script saves in `in/` is copied exactly.
#[track_caller]
fn round_trip(script: &str) -> Folder {
    let folder = Folder::new();
    arrow(&folder, script);
    folder.copy("in", "out", "");
    arrow(&folder, "for name in os.listdir('in'): assert_same(load(f'in/{name}'), load(f'out/{name[:-8]}'), name)");
    folder
}

#[test]
fn flat_types_arrive_exactly() {
    round_trip("for seed in range(3): save(generate(FLAT, seed), f'in/seed{seed}.parquet', row_group_size=50)");
}

#[test]
fn dictionaries_arrive_exactly() {
    round_trip("for seed in range(3): save(generate(DICTIONARIES, seed), f'in/seed{seed}.parquet', row_group_size=50)");
}

#[test]
fn nested_types_arrive_exactly() {
    round_trip("for seed in range(3): save(generate(NESTED, seed), f'in/seed{seed}.parquet', row_group_size=50)");
}

#[test]
fn files_without_an_arrow_schema_keep_their_parquet_types() {
    let folder = round_trip(
        "types = [ty for ty in FLAT if ty != pa.null()]\n\
         save(generate(types, 0), 'in/flat.parquet', store_schema=False)\n\
         save(generate(NESTED, 0), 'in/nested.parquet', store_schema=False)",
    );
    let differing = "SELECT column_name, column_type FROM (DESCRIBE FROM 'out/flat/*.parquet')
                     EXCEPT SELECT column_name, column_type FROM (DESCRIBE FROM 'in/flat.parquet')";
    assert_eq!(folder.duckdb(differing), "");
}

#[test]
fn a_json_column_of_few_values_is_copied() {
    let folder = Folder::new();
    folder.duckdb("COPY (SELECT '[1]'::json AS j FROM range(100)) TO 't.parquet'");
    folder.copy("t.parquet", "out", "");
    assert_eq!(folder.duckdb("SELECT j, typeof(j), count(*) FROM 'out/t/*.parquet' GROUP BY j"), "[1]|JSON|100");
}

#[test]
fn every_codec_and_encoding_is_read() {
    round_trip(
        "table = generate([pa.int64(), pa.float64(), pa.string(), pa.decimal128(9, 2), pa.list_(pa.string())], 0)\n\
         number, real, text = table.column_names[:3]\n\
         for codec in ['none', 'snappy', 'gzip', 'brotli', 'lz4', 'zstd']:\n\
         \tfor pages in ['1.0', '2.0']:\n\
         \t\tsave(table, f'in/{codec}{pages[0]}.parquet', compression=codec, data_page_version=pages)\n\
         encodings = {number: 'DELTA_BINARY_PACKED', real: 'BYTE_STREAM_SPLIT', text: 'DELTA_BYTE_ARRAY'}\n\
         save(table, 'in/delta.parquet', use_dictionary=False, column_encoding=encodings)\n\
         save(table, 'in/overflow.parquet', dictionary_pagesize_limit=64, data_page_size=64, write_batch_size=8)\n\
         save(table, 'in/old.parquet', version='1.0', use_compliant_nested_type=False, write_statistics=False)\n\
         save(table, 'in/checked.parquet', write_page_checksum=True, write_page_index=True)\n\
         save(table, 'in/integers.parquet', store_decimal_as_integer=True)\n\
         save(table, 'in/single_rows.parquet', row_group_size=1)\n\
         save(table.slice(0, 0), 'in/no_rows.parquet')",
    );
}

#[test]
fn int96_timestamps_keep_far_years_or_nanoseconds() {
    let folder = Folder::new();
    arrow(
        &folder,
        "for unit in ['us', 'ns']:\n\
         \ttable = generate([pa.timestamp(unit), pa.list_(pa.timestamp(unit))], 0)\n\
         \tsave(table, f'in/{unit}.parquet', use_deprecated_int96_timestamps=True, store_schema=False)",
    );
    folder.copy("in", "out", "");
    arrow(
        &folder,
        "for unit in ['us', 'ns']:\n\
         \tassert_same(generate([pa.timestamp(unit), pa.list_(pa.timestamp(unit))], 0), load(f'out/{unit}'), unit)",
    );
}

#[test]
fn a_copy_of_a_copy_is_the_same() {
    let folder = Folder::new();
    arrow(&folder, "save(generate(FLAT + DICTIONARIES + NESTED, 7), 't.parquet')");
    folder.copy("t.parquet", "first", "");
    folder.copy("first", "second", "");
    arrow(&folder, "assert_same(load('t.parquet'), load('second/t'))");
}

#[test]
fn values_that_sqlite_has_no_type_for_reach_it_as_exact_text() {
    let folder = Folder::new();
    folder.duckdb(
        "COPY (SELECT 18446744073709551615::ubigint a, '12345678901234567890.0123456789'::decimal(38,10) b,
                      '1234567890123.45'::decimal(15,2) c, 'nan'::double d, true e, date '2024-02-29' f,
                      timestamp_ns '2024-01-01 00:00:00.000000001' g, timestamptz '2024-01-01 05:30:00+05:30' h,
                      '01020304-0506-0708-090a-0b0c0d0e0f10'::uuid i, '007' j, [1, NULL] k, {'s': 'a\"b'} l,
                      map {'k': [1.5]} m) TO 't.parquet'",
    );
    folder.copy("t.parquet", "out.db", "");
    assert_eq!(
        folder.select("out.db", "SELECT * FROM t"),
        "18446744073709551615|12345678901234567890.0123456789|1234567890123.45|NaN|1|2024-02-29|\
         2024-01-01 00:00:00.000000001|2024-01-01 00:00:00+00:00|01020304-0506-0708-090a-0b0c0d0e0f10|007|[1,null]|\
         {\"s\":\"a\\\"b\"}|{\"k\":[1.5]}"
    );
}

#[test]
fn every_type_reaches_sqlite_with_its_nulls_in_place() {
    let folder = Folder::new();
    let counts = arrow(
        &folder,
        "table = generate(FLAT + DICTIONARIES + NESTED, 0)\n\
         save(table.rename_columns([f'c{index}' for index in range(table.num_columns)]), 't.parquet')\n\
         print('|'.join(str(len(column) - column.null_count) for column in table.columns))",
    );
    folder.copy("t.parquet", "out.db", "");
    let columns: Vec<String> = (0..counts.split('|').count()).map(|index| format!("count(c{index})")).collect();
    assert_eq!(folder.select("out.db", &format!("SELECT {} FROM t", columns.join(", "))), counts);
}

#[test]
fn files_and_subfolders_are_tables() {
    let folder = Folder::new();
    arrow(
        &folder,
        "save(pa.table({'v': [1]}), 'in/alone.parquet')\n\
         save(pa.table({'v': [2]}), 'in/Größe #1 (50%).PARQUET')\n\
         save(pa.table({'v': pa.array([3], pa.int32()), 'w': [None]}), 'in/parts/a.parquet')\n\
         save(pa.table({'w': ['x'], 'v': [2**40]}), 'in/parts/b.parquet')\n\
         save(pa.table({'v': [5]}), 'in/spark.parquet/part-0.snappy.parquet')",
    );
    for litter in ["spark.parquet/_SUCCESS", "spark.parquet/.part-0.snappy.parquet.crc", ".DS_Store", "notes.txt"] {
        folder.write(&format!("in/{litter}"), "litter");
    }
    folder.copy("in", "out.db", "").says("warning").says("notes.txt");
    assert_eq!(folder.table_names("out.db"), ["Größe #1 (50%)", "alone", "parts", "spark"]);
    assert_eq!(folder.select("out.db", "SELECT v, w FROM parts ORDER BY v"), "3|\n1099511627776|x");

    folder.copy("'in/Größe #1 (50%).PARQUET'", "single.db", "");
    assert_eq!(folder.select("single.db", "SELECT v FROM \"Größe #1 (50%)\""), "2");
}

#[test]
fn files_of_one_table_that_disagree_are_refused_by_name() {
    let folder = Folder::new();
    arrow(&folder, "save(pa.table({'v': [1]}), 'in/t/a.parquet'); save(pa.table({'v': ['x']}), 'in/t/b.parquet')");
    folder.run("source: in\ntarget: out").exits(2).says("a.parquet").says("b.parquet");
}

#[test]
fn a_column_in_partition_folders_is_never_lost_silently() {
    let folder = Folder::new();
    arrow(&folder, "pq.write_to_dataset(pa.table({'v': [1, 2], 'year': [2023, 2024]}), 'in/t', ['year'])");
    for (source, target) in [("in", "outer.db"), ("in/t", "inner.db")] {
        let outcome = folder.run(&format!("source: {source}\ntarget: {target}"));
        if outcome.code == Some(0) {
            assert_eq!(folder.select(target, "SELECT v, year FROM t ORDER BY v"), "1|2023\n2|2024");
        } else {
            outcome.exits(2).says("partition");
        }
    }
}

#[test]
fn unmasked_columns_pass_in_their_own_encoding_unless_rows_are_left_out() {
    let folder = Folder::new();
    folder.duckdb(
        "COPY (SELECT i AS id, 'name ' || i AS name, nullif(i % 7, 0)::int AS small, 'kind ' || i % 3 AS kind, (i / 7)::decimal(12, 2) AS amount,
                      i::decimal(30, 2) AS wide, to_timestamp(i) AS moment, [i] AS list, uuid() AS token, i::utinyint AS byte
               FROM (SELECT range % 256 AS i, range FROM range(50000)) ORDER BY range)
         TO 't.parquet' (ROW_GROUP_SIZE 20000)",
    );
    let sizes = |path: &str| {
        folder.duckdb(&format!(
            "SELECT list(total_compressed_size) FROM parquet_metadata('{path}') WHERE path_in_schema = 'token'"
        ))
    };
    let rest = |path: &str, rows: &str| {
        folder.duckdb(&format!(
            "SELECT count(*), sum(hash(t)) FROM (SELECT * EXCLUDE (name) FROM '{path}' WHERE {rows}) t"
        ))
    };
    for (index, (mask, rows)) in
        [("", "true"), ("mask: {t.name: redact}", "true"), ("access: {filter: {t: id > 9}}", "id > 9")]
            .into_iter()
            .enumerate()
    {
        folder.copy(
            "t.parquet",
            &format!("out{index}"),
            &format!("{mask}\n{}", if index == 1 { "unlisted: keep" } else { "" }),
        );
        folder.veilflow(&["verify", "flow.yaml"]).exits(0);
        let files = format!("out{index}/t/*.parquet");
        assert_eq!(rest(&files, "true"), rest("t.parquet", rows), "{mask}");
        assert_eq!(sizes(&files) == sizes("t.parquet"), rows == "true", "{mask}");
    }
    folder.copy("t.parquet", "alone", "access: {columns: {t: [id]}}");
    assert_eq!(
        folder.duckdb("SELECT count(*), sum(id) FROM 'alone/t/*.parquet'"),
        folder.duckdb("SELECT count(*), sum(id) FROM 't.parquet'")
    );
}

#[test]
fn a_huge_row_group_is_shared_among_the_workers() {
    let folder = Folder::new();
    folder.python(
        "import pyarrow as pa, pyarrow.parquet as pq\n\
         ids = range(1_700_000)\n\
         rows = pa.table({'id': ids, 'n': [None if n % 7 == 0 else n * n for n in ids], 'word': [f'w{n % 5}' for n in ids]})\n\
         pq.write_table(rows, 't.parquet', row_group_size=1_690_000)",
    );
    let differences = |copy: &str, condition: &str| {
        let copy = format!("FROM '{copy}/t/*.parquet'");
        let source = format!("FROM 't.parquet' WHERE {condition}");
        folder.duckdb(&format!(
            "SELECT count(*) FROM (({copy} EXCEPT ALL {source}) UNION ALL ({source} EXCEPT ALL {copy}))"
        ))
    };
    folder.copy("t.parquet", "out", "");
    assert!(folder.path("out/t").read_dir().unwrap().count() > 1);
    assert_eq!(differences("out", "true"), "0");
    folder.copy("t.parquet", "some", "access: {filter: {t: 'id % 400000 = 9'}}");
    assert_eq!(differences("some", "id % 400000 = 9"), "0");
}

#[test]
fn many_small_files_become_a_few() {
    let folder = Folder::new();
    folder.python(
        "import os, pyarrow as pa, pyarrow.parquet as pq\n\
         for n in range(400):\n    \
             os.makedirs(f'in/t/day={n % 3}', exist_ok=True)\n    \
             ids = pa.array(range(n * 10, n * 10 + n % 5), pa.int32() if n < 390 else pa.int64())\n    \
             columns = {'id': ids, **{f'c{at}': pa.array([f'{own}@x.org' for own in ids], pa.string()) for at in range(9)}}\n    \
             pq.write_table(pa.table(columns), f'in/t/day={n % 3}/{n}.parquet')",
    );
    // In so little memory, most footers are read twice.
    for (target, condition) in [("out", "true"), ("some", "id % 70 = 1")] {
        let access = if target == "out" { String::new() } else { format!("access: {{filter: {{t: '{condition}'}}}}") };
        folder.write("flow.yaml", format!("source: in\ntarget: {target}\n{access}"));
        folder.veilflow(&["run", "flow.yaml", "--memory", "96M", "--verify"]).exits(0);
        assert!((2..=9).contains(&folder.path(target).join("t").read_dir().unwrap().count()));
        let rows = |from: &str| folder.duckdb(&format!("SELECT id, c8, day FROM {from} ORDER BY id"));
        let source = format!("read_parquet('in/t/*/*', union_by_name = true) WHERE {condition}");
        assert_eq!(rows(&format!("'{target}/t/*.parquet'")), rows(&source));
    }
}
