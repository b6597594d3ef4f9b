//! CSV as people save it.

use std::io::Write;
use std::process::Stdio;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{Folder, Outcome};

const CLEAN: &str = "id,name,zip,price,since,active\n1,\"Müller, José\",01234,1234.5,2024-01-31,true\n2,,99999,-0.25,2024-02-01,false\n";
const ROWS: &str = r#"{"id":1,"name":"Müller, José","zip":"01234","price":1234.50,"since":"2024-01-31","active":true}
{"id":2,"name":null,"zip":"99999","price":-0.25,"since":"2024-02-01","active":false}
"#;

#[test]
fn a_file_as_people_save_it_gives_the_rows_of_a_clean_one() {
    let european = "id;name;zip;price;since;active\r\n1;Müller, José;01234;1.234,5;31.01.2024;TRUE\r\n2;;99999;-0,25;01.02.2024;FALSE\r\n";
    let quoted = "\"id\",\"name\",\"zip\",\"price\",\"since\",\"active\"\n\"1\",\"Müller, José\",\"01234\",\"1,234.5\",\"Jan 31, 2024\",\"true\"\n\
                  \"2\",\"\",\"99999\",\"-0.25\",\"Feb 1, 2024\",\"false\"";
    let variants: [Vec<u8>; 11] = [
        CLEAN.into(),
        european.into(),
        quoted.into(),
        format!("\u{feff}sep=;\r\n{european}").into(),
        european.chars().map(|character| character as u8).collect(),
        format!("\u{feff}{}", european.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        CLEAN.replace('\n', "\r").into(),
        format!("Customers,,,,,\n\n{}", CLEAN.replace('\n', "\n,,,,,\n\n")).into(),
        CLEAN.replace('\n', ",\n").into(),
        CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024").into(),
        CLEAN.replace("2024-01-31", "31-Jan-2024").replace("2024-02-01", "01-FEB-2024").into(),
    ];
    for bytes in variants {
        let folder = Folder::new();
        folder.write("t.csv", &bytes);
        assert_eq!(folder.rows_of("t.csv"), ROWS, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn what_can_be_read_in_two_ways_stays_text_until_the_flow_says_which() {
    let folder = Folder::new();
    folder.write("t.csv", "d;n\n01/02/2024;1.234\n");
    folder.copy("t.csv", "out", "").says("t.d can be read in two ways").says("date_order").says("source.decimal");
    assert_eq!(folder.rows_of("t.csv"), "{\"d\":\"01/02/2024\",\"n\":\"1.234\"}\n");
    assert_eq!(folder.rows_of("{url: t.csv, date_order: mdy, decimal: comma}"), "{\"d\":\"2024-01-02\",\"n\":1234}\n");
    assert_eq!(folder.rows_of("{url: t.csv, date_order: dmy, decimal: point}"), "{\"d\":\"2024-02-01\",\"n\":1.234}\n");
}

#[test]
fn a_broken_file_is_refused_by_its_line_and_without_its_values() {
    let cases = [
        ("a,b\n1,x\n2,\"canary\n3,z\n", "line 3 of t.csv has a quote"),
        ("a,b\n1,x\n2,y\n3,z\n4,y\n5,z\n6,y\n7,z\n8,y\n9,z\n10,y\n11,canary,more\n", "line 12 of t.csv has 3 fields"),
        ("a,b,c\n1,x,y\n2,canary\n", "line 3 of t.csv has 2 fields"),
        ("ana,canary@example.org\nbo,bo@example.org\n", "looks like values"),
        ("a,a\n1,2\n", "twice"),
        ("", "is empty"),
    ];
    for (text, message) in cases {
        let folder = Folder::new();
        folder.write("t.csv", text);
        let outcome = folder.run("source: t.csv\ntarget: out").says(message).hides("canary");
        assert!(matches!(outcome.code, Some(1 | 2)) && !folder.path("out").exists(), "{outcome:?}");
    }
}

#[test]
fn a_late_value_widens_its_column_and_is_not_changed() {
    let folder = Folder::new();
    folder.write("t.csv", format!("zip,n\n{}01234,0.125\n", "99999,1.5\n".repeat(6000)));
    assert_eq!(
        folder.rows_of("t.csv").lines().skip(5999).collect::<Vec<_>>(),
        [r#"{"zip":"99999","n":1.500}"#, r#"{"zip":"01234","n":0.125}"#]
    );
}

#[test]
fn unmasked_text_keeps_its_spelling_and_a_masked_phone_its_plus() {
    let folder = Folder::new();
    let kept = ["01234,1.50,1e+5,TRUE,31/01/2024,1+1,\"\"", "7,2.5,2.5E-3,false,1/2/2024,\"a\"\"\nb\","];
    folder.write("t.csv", format!("zip,n,f,flag,d,s,e,Phone\n{},+351 912 345 678\n{},\n", kept[0], kept[1]));
    for target in ["out.csv", "{url: out, format: csv}"] {
        folder
            .run_with(
                &format!("source: t.csv\ntarget: {target}\nunlisted: keep\nmask: {{t.phone: phone}}"),
                &["--verify"],
            )
            .exits(0);
    }
    let written = folder.text("out.csv");
    assert!(
        written.contains(&format!("\n{},+", kept[0]))
            && written.ends_with(&format!("\n{},\n", kept[1]))
            && !written.contains("345 678"),
        "{written}"
    );
    assert!(folder.rows_of("out").contains("\"Phone\":\"+"));
}

#[test]
fn random_text_is_cut_between_rows_and_comes_back_whole() {
    let folder = Folder::new();
    let mut random = StdRng::seed_from_u64(6);
    let mut text = String::from("id,a,b\n");
    for row in 0..200_000 {
        let mut field = || match (0..random.random_range(0..40))
            .map(|_| ['x', 'é', ',', '"', '\n', '\r', ' '][random.random_range(0..7)])
            .collect::<String>()
        {
            text if text.contains([',', '"', '\n', '\r']) => format!("\"{}\"", text.replace('"', "\"\"")),
            text => text,
        };
        text += &format!("{row},{},{}\n", field(), field());
    }
    folder.write("t.csv", &text);
    folder.copy("{url: t.csv, delimiter: ','}", "out", "");
    assert!(folder.entries("out/t").len() > 1);
    folder.copy("out", "back.csv", "");
    assert!(folder.text("back.csv") == text);
}

#[test]
fn rows_come_from_standard_input_and_go_to_standard_output_alone() {
    let folder = Folder::new();
    folder.write("t.csv", CLEAN);
    folder.copy("t.csv", "t.csv.zst", "");
    folder.write("flow.yaml", "source: '-'\ntarget: '-'\nunlisted: keep\nmask: {stdin.name: set_null}");
    folder.write("t.csv", "a,b\n1,2\n");
    folder.write("back.yaml", "source: t.csv\ntarget: '-'");
    assert_eq!(folder.veilflow(&["run", "back.yaml", "--verify"]).exits(2).says("cannot be read back").stdout, "");
    let mut child = folder
        .command(&["run", "flow.yaml"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(&folder.bytes("t.csv.zst")).unwrap();
    assert_eq!(Outcome::from(child.wait_with_output().unwrap()).exits(0).stdout, CLEAN.replace("\"Müller, José\"", ""));
}

#[test]
fn a_single_file_takes_one_table_and_is_not_overwritten_unasked() {
    let folder = Folder::with_shop();
    folder.run("source: in.db\ntarget: out.csv").exits(2).says("holds one table");
    folder.write("t.csv", CLEAN);
    folder.write("out.csv", "mine");
    folder.run("source: t.csv\ntarget: out.csv").exits(2).says("already holds rows");
    folder.run_into("committing=error", "source: t.csv\ntarget: {url: out.csv, mode: replace}", &[]);
    assert_eq!(folder.text("out.csv"), "mine");
}

mod samples {
    use serde_json::Value;

    use crate::support::{Folder, sample};

    #[test]
    fn each_file_of_csv_spectrum_gives_its_json() {
        let folder = Folder::new();
        let mut count = 0;
        for path in std::fs::read_dir(sample("csv-spectrum/csvs")).unwrap().map(|entry| entry.unwrap().path()) {
            let expected =
                std::fs::read(sample("csv-spectrum/json").join(path.with_extension("json").file_name().unwrap()))
                    .unwrap();
            let found = folder.copy(&format!("{{url: {path:?}, as_text: '*'}}"), "{url: '-', format: json}", "").json();
            assert_eq!(found, serde_json::from_slice::<Value>(&expected).unwrap(), "{path:?}");
            count += 1;
        }
        assert_eq!(count, 11);
    }
}

#[test]
fn digits_are_text_for_a_rule_that_masks_only_text() {
    let folder = Folder::new();
    folder.write("t.csv", "id,card\n1,4111111111111111\n");
    folder.copy("t.csv", "out", "mask: {t.card: credit_card}");
    assert_eq!(
        folder.duckdb("SELECT typeof(id), length(card), card = '4111111111111111' FROM 'out/t/*.parquet'"),
        "BIGINT|16|False"
    );
}

#[test]
fn a_first_row_whose_words_recur_is_no_header() {
    let folder = Folder::new();
    folder.write("t.csv", "Ann Lee,Porto\nBo Ek,Porto\nCy Li,Porto\n");
    folder.run("source: t.csv\ntarget: out").exits(2).says("looks like values").hides("Ann");
}

#[test]
fn a_person_in_the_first_row_does_not_name_the_columns() {
    for rows in
        ["Zed,020 7946 0958\nBo,020 7946 0111\nCy,020 7946 0222\n", "Ruth,Zedson\nOscar,Okafor\nEmma,Petrenko\n"]
    {
        let folder = Folder::new();
        folder.write("t.csv", rows);
        folder.veilflow(&["init", "t.csv"]).exits(2).says("header_row").hides("Zed");
    }
}

#[test]
fn a_header_of_two_rows_is_asked_about() {
    let folder = Folder::new();
    folder.write("t.csv", "Who,,,Amounts,\nid,name,city,paid,due\n1,a,b,2,3\n");
    folder.run("source: t.csv\ntarget: out").exits(2).says("two rows");
    folder.copy("{url: t.csv, header_row: 2}", "out", "");
    assert_eq!(folder.duckdb("SELECT due FROM 'out/t/*.parquet'"), "3");
}
