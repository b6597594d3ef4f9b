//! Files are read exactly or refused, within the memory budget.

use crate::support::Folder;

fn refusal(folder: &Folder, source: &str) -> crate::support::Outcome {
    folder.run_with(&format!("source: {source}\ntarget: refused"), &["--memory", "128M"]).exits(2)
}

#[test]
fn formulas_are_guarded_and_counted_and_come_back_as_they_were() {
    let folder = Folder::with_database(
        "CREATE TABLE t (\"=head\" text); INSERT INTO t VALUES ('=1+1'), ('+44 20 7946 0958'), ('-5'), ('\'\'=x'), ('@a')",
    );
    let report = folder.run_with("source: in.db\ntarget: {url: out, format: csv}", &["--verify"]).exits(0);
    assert!(report.stdout.contains("3 texts of t start as a formula does"));
    assert_eq!(folder.text(&folder.first_file("out/t")), "'=head\n'=1+1\n+44 20 7946 0958\n-5\n\'\'=x\n'@a\n");
    folder.copy("out", "{url: again, format: csv}", "");
    folder.copy("again", "back.db", "");
    folder.assert_same_rows("back.db", "t");
}

#[test]
fn other_quotings_give_the_rows_of_a_clean_file() {
    let folder = Folder::new();
    let rows = |text: &str| {
        folder.write("t.csv", text);
        folder.rows_of("t.csv")
    };
    let clean = rows("id,name,note\n1,\"O'Neil, \"\"Jo\"\"\",a\\b\n2,Al,\n");
    for text in [
        "id,name,note\n1,\"O'Neil, \\\"Jo\\\"\",\"a\\\\b\"\n2,\"Al\",\\N\n",
        "id,name,note\n1,'O\'\'Neil, \"Jo\"','a\\b'\n2,'Al',\n",
        "id, name, note\n1, \"O'Neil, \"\"Jo\"\"\", a\\b\n2, Al, \n",
    ] {
        assert_eq!(rows(text), clean, "{text}");
    }
    assert!(rows("id,say,path\n1,\"a \\\"b\\\" \\d\",C:\\temp\n").contains(r#""say":"a \"b\" \\d","path":"C:\\temp""#));
    assert!(rows("id,path,word\n1,\"C:\\\",'tis\n2,\"D:\\\",'a'\n").contains(r#""path":"D:\\","word":"'a'""#));
}

#[test]
fn a_row_that_is_no_data_is_named_by_its_line() {
    let folder = Folder::new();
    let many = (0..9000).map(|id| format!("{id},1\n")).collect::<String>();
    for (text, message) in [
        ("id,kg\n1,2\n2,3\nTotal,5\n".to_owned(), "line 4 of t.csv looks like a row of totals"),
        ("id,mass\n,kg\n1,2\n2,3\n".into(), "line 2 of t.csv looks like a row of units"),
        (format!("id,kg\n{many}Grand total,9000\n"), "line 9002 of t.csv looks like a row of totals"),
    ] {
        folder.write("t.csv", text);
        assert!(folder.run("source: t.csv\ntarget: out").says(message).code != Some(0));
        folder.copy("{url: t.csv, as_text: '*'}", "{url: out, mode: replace}", "");
        std::fs::remove_dir_all(folder.path("out")).unwrap();
    }
    folder.write("t.jsonl", "{\"a\": 1}\n{\"a\": NaN}\n");
    refusal(&folder, "t.jsonl").says("line 2 of t.jsonl starts an object with NaN");
}

const ARROW: &str = "import os, pyarrow as pa, pyarrow.parquet as pq, pyarrow.feather, pyarrow.orc\n";

#[test]
fn a_table_may_gain_columns_and_a_stream_has_only_what_it_committed() {
    let folder = Folder::new();
    folder.python(&format!(
        r#"{ARROW}os.makedirs('in/t/_spark_metadata')
for name, table in dict(a={{'id': [1]}}, b={{'ID': [2], 'fee': [3]}}, lost={{'id': [9]}}).items(): pq.write_table(pa.table(table), f'in/t/{{name}}.parquet')
for batch, name in enumerate('ab'): open(f'in/t/_spark_metadata/{{batch}}', 'w').write('v1\n{{"path": "file:///x/%s.parquet"}}' % name)"#
    ));
    assert_eq!(folder.rows_of("in"), "{\"id\":1,\"fee\":null}\n{\"id\":2,\"fee\":3}\n");
    for (mark, format) in [(".hoodie/hoodie.properties", "a Hudi"), ("metadata/v1.metadata.json", "an Iceberg")] {
        let path = folder.path(&format!("in/t/{mark}"));
        std::fs::create_dir(path.parent().unwrap()).and_then(|()| std::fs::write(&path, "{}")).unwrap();
        refusal(&folder, "in").says(&format!("t is {format} table"));
        std::fs::remove_file(path).unwrap();
    }
}

#[test]
fn what_is_too_deep_or_too_large_is_refused_by_name() {
    let folder = Folder::new();
    folder.python(&format!(
        "{ARROW}import functools, openpyxl
deep = pa.table({{'v': pa.nulls(1, functools.reduce(lambda kind, _: pa.struct([('a', kind)]), range(60), pa.int32()))}})
pq.write_table(deep, 'deep.parquet', store_schema=False); pa.orc.write_table(deep, 'deep.orc')
large = pa.table({{'v': ['x' * 100_000] * 900}})
pq.write_table(large, 'large.parquet', use_dictionary=False, data_page_size=1 << 30); pa.feather.write_feather(large, 'large.arrow', compression='zstd')
book = openpyxl.Workbook(); book.active['A1'] = 'id'; book.active['XFD99999'] = 1; book.save('stray.xlsx')"
    ));
    for (file, message) in [
        ("deep.parquet", "nests more than 32 deep"),
        ("deep.orc", "nests more than 32 deep"),
        ("large.parquet", "large.v has a page of"),
        ("large.arrow", "has a batch of"),
        ("stray.xlsx", "nearly all empty"),
    ] {
        refusal(&folder, file).says(message);
    }
    folder.copy("large.arrow", "out", "");
}

#[test]
fn delta_tables_suit_spark_and_forget_their_unmasked_past() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id integer PRIMARY KEY NOT NULL, at timestamp, email text); INSERT INTO t VALUES (1, '2024-01-01 10:00:00', 'real@example.org')",
    );
    let lake = "{url: lake, format: delta, mode: replace, partition_by: email}";
    let mask = "unlisted: keep\nmask: {t.email: email}";
    folder.copy("in.db", lake, "");
    assert!(folder.text("lake/t/_delta_log/00000000000000000000.json").contains("\"invariants\""));
    folder.copy("in.db", lake, mask).says("have been removed");
    folder.copy("in.db", lake, mask).hides("have been removed");
    let traces = "SELECT count(*) FROM read_blob('lake/**') WHERE concat(filename, content) LIKE '%real%example%'";
    assert_eq!((folder.duckdb(traces), folder.entries("lake/t").len()), ("0".into(), 2));
    assert_eq!(folder.rows_of("lake").lines().count(), 1);
}

#[test]
fn a_delta_file_may_lack_a_field_and_spell_names_in_another_case() {
    let folder = Folder::new();
    folder.python(&format!(
        "{ARROW}import deltalake, glob
deltalake.write_deltalake('t', pa.table({{'fee': [1], 'at': [{{'x': 1, 'y': 2}}]}}))
[file], [log] = glob.glob('t/*.parquet'), glob.glob('t/_delta_log/*.json')
size = os.path.getsize(file); pq.write_table(pa.table({{'Fee': [1], 'at': [{{'Y': 2}}]}}), file)
text = open(log).read().replace(f'\"size\":{{size}}', f'\"size\":{{os.path.getsize(file)}}')
with open(log, 'w') as out: out.write(text)
os._exit(0)"
    ));
    assert_eq!(folder.rows_of("t"), "{\"fee\":1,\"at\":{\"x\":null,\"y\":2}}\n");
}
