//! JSON, xlsx, ORC and Arrow.

use crate::support::Folder;

#[test]
fn objects_of_any_shape_keep_every_key_and_every_digit() {
    let folder = Folder::new();
    let lines = format!(
        "{}{{\"id\":9007199254740993,\"mixed\":\"x\",\"late\":{{\"email\":\"ana@example.org\",\"n\":1.10}},\"none\":null}}\n",
        "{\"id\":1,\"mixed\":2}\n".repeat(6000)
    );
    folder.write("t.jsonl", &lines);
    folder.copy("t.jsonl", "t.json.gz", "");
    folder.copy("t.json.gz", "back.jsonl", "");
    assert!(folder.text("back.jsonl") == lines);
    folder.run("source: t.json.gz\ntarget: out\nmask: {t.mixed: keep}").exits(2).says("t.late has no rule");
    folder.copy("t.json.gz", "out", "mask: {t.mixed: keep, t.none: keep, t.late.email: email}");
    let late = folder.duckdb("SELECT id, mixed, late FROM 'out/t/*.parquet' WHERE late IS NOT NULL");
    assert!(
        late.starts_with("9007199254740993|\"x\"|{\"email\":\"")
            && late.ends_with("\"n\":1.10}")
            && !late.contains("ana@"),
        "{late}"
    );
}

#[test]
fn broken_json_is_refused_by_its_line() {
    for (text, message) in [
        ("{\"a\":1}\n{\"a\":canary}\n", "line 2"),
        ("[{\"a\":1},\n{\"a\":2}", "before its array ends"),
        ("[\"canary\"]", "no object"),
        ("{\"a\":1,\"a\":2}", "twice"),
    ] {
        let folder = Folder::new();
        folder.write("t.json", text);
        folder.run("source: t.json\ntarget: out").exits(2).says(message).hides("canary");
    }
}

#[test]
fn each_sheet_of_a_workbook_is_a_table() {
    let folder = Folder::new();
    folder.python(
        "import datetime, openpyxl\nbook = openpyxl.Workbook()\nbook.active.title = 'people'\n\
         for row in [['Report'], [], ['id', 'zip', 'born', 'seen', 'price', 'note'], [1, '01234', datetime.date(1980, 5, 6), datetime.datetime(2024, 1, 2, 3, 4, 5), 0.1, 'a,\"b\"'], [], [2]]:\n    book.active.append(row)\n\
         book.create_sheet('blank')\nother = book.create_sheet('places')\nother['C2'], other['C3'] = 'city', 'Faro'\nbook.save('book.xlsx')",
    );
    folder.copy("book.xlsx", "out.db", "").says("title");
    assert_eq!(folder.table_names("out.db"), ["people", "places"]);
    assert_eq!(
        folder.select("out.db", "SELECT * FROM people, places WHERE id = 1"),
        "1|01234|1980-05-06|2024-01-02 03:04:05|0.1|a,\"b\"|Faro"
    );
    assert_eq!(folder.select("out.db", "SELECT count(*) FROM people"), "2");
}

#[test]
fn orc_and_arrow_are_read_as_pyarrow_reads_them() {
    let folder = Folder::new();
    folder.python(
        "import decimal, os, pyarrow as pa, pyarrow.orc as orc, pyarrow.feather as feather\nos.mkdir('in')\nn = 30000\n\
         t = pa.table({'id': range(n), 's': [None, 'é'] * (n // 2), 'n': [decimal.Decimal('1.25')] * n, 'l': [[1, None]] * n,\n\
                       'far': pa.array([253402300799000000] * n, pa.timestamp('us'))})\n\
         orc.write_table(t, 'in/a.orc', compression='zstd', stripe_size=20000)\nfeather.write_feather(t, 'in/b.feather', chunksize=7000)\n\
         with pa.ipc.new_stream('in/c.arrows', t.schema) as out: out.write_table(t)\n\
         orc.write_table(pa.table({'fine': pa.array([1], pa.timestamp('ns'))}), 'in/d.orc')",
    );
    folder.copy("in", "{url: out, format: arrow, compression: zstd}", "");
    let same = "import glob, pyarrow.feather as feather\nread = lambda name: feather.read_table(*glob.glob(f'out/{name}/*.arrow'))\n\
                print([read(own).to_pydict() == feather.read_table('in/b.feather').to_pydict() for own in 'abc'], read('d')['fine'].cast('int64')[0])";
    assert_eq!(folder.python(same), "[True, True, True] 1");
    for name in ["a.orc", "b.feather"] {
        let bytes = folder.bytes(&format!("in/{name}"));
        folder.write(name, &bytes[..bytes.len() / 2]);
        folder.run(&format!("source: {name}\ntarget: cut")).exits(2).says("is not a whole");
    }
}

#[test]
fn json_numbers_may_lie_across_any_boundary_of_a_read() {
    let folder = Folder::new();
    let line = |row: usize| format!("{{\"n\":[{}1]}}\n", "-1.5e-1,".repeat(100 + row % 7));
    folder.write("t.jsonl", (0..8000).map(line).collect::<String>());
    folder.copy("t.jsonl", "out", "");
    assert_eq!(folder.duckdb("SELECT count(*) FROM 'out/t/*.parquet'"), "8000");
}

#[test]
fn a_large_json_file_reads_the_same_however_its_lines_fall() {
    let folder = Folder::new();
    let padding = "x".repeat(2000);
    let object = |n: usize, gap: &str| match n {
        2900 => format!(r#"{{"id":{n},{gap}"n":0.5,{gap}"pad":"",{gap}"late":true}}"#),
        _ => format!(r#"{{"id":{n},{gap}"n":{n},{gap}"pad":"{padding}"{gap}}}"#),
    };
    let objects = |gap: &str| (0..3000).map(|n| object(n, gap)).collect::<Vec<_>>();
    let lines = objects("").join("\n");
    for text in [&lines, &format!("[\n{}\n]", objects("").join(",\n")), &format!("[{}]", objects("\n").join(","))] {
        folder.write("t.json", text);
        folder.copy("t.json", "{url: out, mode: replace}", "");
        let found = folder.duckdb(
            "SELECT count(DISTINCT id) || ' ' || count(*) || ' ' || sum(n) || ' ' || count(late) FROM 'out/t/*.parquet'",
        );
        assert_eq!(found, "3000 3000 4495600.5 1");
    }
    folder.write("t.json", lines.replace(r#""id":2950,"#, r#""id":canary,"#));
    folder.run("source: t.json\ntarget: broken").exits(2).says("line 2951").hides("canary");
}

#[test]
fn a_json_file_is_resumed_with_another_number_of_threads() {
    let folder = Folder::new();
    let padding = "x".repeat(1000);
    folder.write("t.jsonl", (0..11_000).map(|n| format!("{{\"id\":{n},\"pad\":\"{padding}\"}}\n")).collect::<String>());
    let flow = "source: t.jsonl\ntarget: out";
    drop(folder.pause_at("sealed", flow, &["--threads", "3"]));
    // Only the first chunk is left finished.
    std::fs::remove_file(folder.path("out/.veilflow-staging/t/part-00001.parquet")).unwrap();
    folder.write("again.yaml", flow);
    folder.veilflow(&["run", "again.yaml", "--resume", "--threads", "2"]).exits(0).hides("afresh");
    assert_eq!(folder.duckdb("SELECT count(*) || ' ' || count(DISTINCT id) FROM 'out/t/*.parquet'"), "11000 11000");
}

#[test]
fn a_misspelt_exclusion_of_a_target_is_refused_for_a_source_with_no_definitions() {
    let folder = Folder::new();
    folder.write("staff.csv", "id,salary\n1,52000\n");
    folder.run("source: staff.csv\ntarget: {url: out, exclude: [staff.salry]}").exits(2).says("`staff.salary`");
    assert!(!folder.path("out").exists());
}

#[test]
fn a_delta_table_and_a_file_of_the_same_name_are_refused() {
    let folder = Folder::new();
    folder.write("t.csv", "id\n1\n");
    folder.run("source: t.csv\ntarget: {url: lake, format: delta}").exits(0);
    folder.write("lake/t.csv", "id\n2\n");
    folder.run("source: lake\ntarget: out").exits(2).says("would both be the table t");
}

#[test]
fn a_file_that_someone_else_rewrote_or_added_during_the_commit_is_kept() {
    let folder =
        Folder::with_database("CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE t (id integer PRIMARY KEY)");
    let flow = "source: in.db\ntarget: {url: out, mode: append}";
    let paused = folder.pause_at("moving", flow, &[]);
    std::fs::create_dir(folder.path("out/t")).unwrap();
    folder.write("out/t/theirs.parquet", "theirs");
    folder.write("out/a/theirs.parquet", "theirs");
    paused.go_on().exits(1).says("someone else wrote");
    assert!(folder.text("out/t/theirs.parquet") == "theirs" && folder.text("out/a/theirs.parquet") == "theirs");
    assert!(!folder.path("out/a/part-00000.parquet").exists());

    std::fs::remove_dir_all(folder.path("out")).unwrap();
    folder.run(flow).exits(0);
    folder.write("out/t/part-00000.parquet", "theirs");
    folder.run(flow).exits(2).says("have been changed");
    assert_eq!(folder.text("out/t/part-00000.parquet"), "theirs");
}

#[test]
fn a_delta_table_that_was_swapped_during_the_run_is_left_alone() {
    let folder = Folder::new();
    folder.write("t.csv", "id\n1\n");
    let flow = |lake| format!("source: t.csv\ntarget: {{url: {lake}, format: delta, mode: replace}}");
    folder.run(&flow("lake")).exits(0);
    folder.run(&flow("theirs")).exits(0);
    let paused = folder.pause_at("sealed", &flow("lake"), &[]);
    std::fs::rename(folder.path("lake/t"), folder.path("old")).unwrap();
    std::fs::rename(folder.path("theirs/t"), folder.path("lake/t")).unwrap();
    paused.go_on().exits(1).says("replaced one of the target's tables");
    assert_eq!(folder.veilflow(&["sql", "lake", "SELECT id FROM t", "--format", "csv"]).exits(0).stdout, "id\n1\n");
}
