//! The search of a copy for the real values of masked columns.

use crate::support::Folder;

/// `orders.ref` repeats the logins inside other text, and `orders.label` one customer's two names.
fn shop(rows: usize) -> Folder {
    Folder::with_database(&format!(
        "CREATE TABLE people (id INTEGER PRIMARY KEY, login TEXT, first TEXT, last TEXT);
         CREATE TABLE orders (id INTEGER PRIMARY KEY, ref TEXT, label TEXT);
         WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < {rows})
         INSERT INTO people SELECT n, 'canary_' || n || 'q', iif(n = 7, 'Ngozi', 'Ann'), iif(n = 7, 'Canaryson', 'Lee') FROM counter;
         INSERT INTO orders VALUES (1, 'web', 'a box'), (2, 'web', 'a box')"
    ))
}

const FLOW: &str = "source: in.db\ntarget: out.db\n\
                    mask:\n  people.login: format_preserving\n  people.first: first_name\n  people.last: last_name\n";
const LEAKS: &str = "UPDATE orders SET ref = 'by Canary_3q', label = 'for NGOZI&nbsp;CANARYSON' WHERE id = 1";

#[test]
fn a_clean_copy_passes_and_the_report_says_so() {
    let folder = shop(50);
    folder.write("flow.yaml", FLOW);
    let report = folder.veilflow(&["run", "flow.yaml", "--verify", "--json"]).exits(0).json();
    let scan = &report["verification"]["leak_scan"];
    assert!(scan["values"].as_u64().unwrap() >= 50 && scan["leaks"] == serde_json::json!([]), "{scan}");
}

#[test]
fn a_leak_stops_the_run_before_anything_is_written() {
    let folder = shop(50);
    folder.execute("in.db", LEAKS);
    // `unlisted: check` would find it first, so the columns have a rule that lets it through.
    let rule = "{policy: regex_replace, pattern: box}";
    folder.write("flow.yaml", format!("{FLOW}  orders.ref: {rule}\n  orders.label: {rule}\n"));
    let refused = folder.veilflow(&["run", "flow.yaml", "--verify"]).exits(2).hides("anary").hides("ANARY");
    refused
        .says("orders.ref holds real values of people.login in 1 place")
        .says("orders.label holds real values of people.first");
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
}

#[test]
fn a_column_that_the_flow_keeps_gives_a_warning() {
    for choice in ["unlisted: keep", "  orders.ref: keep\n  orders.label: keep"] {
        let folder = shop(50);
        folder.execute("in.db", LEAKS);
        folder.write("flow.yaml", format!("{FLOW}{choice}\n"));
        folder.veilflow(&["run", "flow.yaml", "--verify"]).exits(0).says("warning: orders.ref holds real values");
    }
}

#[test]
fn verify_searches_the_copy_as_it_stands() {
    let folder = shop(50);
    folder.run(FLOW).exits(0);
    folder.execute("out.db", LEAKS);
    let differs = folder.veilflow(&["verify", "flow.yaml"]).exits(3).says("the copy holds real values").hides("anary");
    assert!(differs.stdout.contains("Leak: orders.ref holds real values of people.login"), "{}", differs.stdout);
}

#[test]
fn one_value_among_many_is_found_in_little_memory() {
    let folder = shop(300_000);
    folder.execute("in.db", "UPDATE orders SET ref = 'by canary_271828q' WHERE id = 1");
    folder.write("flow.yaml", format!("{FLOW}unlisted: keep\n"));
    let run = folder.veilflow(&["run", "flow.yaml", "--verify", "--memory", "128M"]);
    run.exits(0).says("orders.ref holds real values of people.login in 1 place");
}

#[test]
fn a_name_is_found_in_either_order_and_around_an_initial() {
    for label in ["for CANARYSON, Ngozi", "for Ngozi T. Canaryson"] {
        let folder = shop(50);
        folder.execute("in.db", &format!("UPDATE orders SET label = '{label}' WHERE id = 1"));
        folder.write("flow.yaml", format!("{FLOW}  orders.label: {{policy: regex_replace, pattern: box}}\n"));
        folder
            .veilflow(&["run", "flow.yaml", "--verify"])
            .exits(2)
            .says("orders.label holds real values of people.first");
    }
}
