//! The commands, their output for people and for programs, and the report.

use crate::fixtures::named;
use crate::support::{Folder, KEY, Outcome};

const FLOW: &str = "
name: refresh
source: in.db
target: out
access: {skip: [audit_log], exclude: [customer.notes]}
mask:
  customer.id: format_preserving
  customer.name: {policy: constant, value: Canary}
  customer.email: email
  customer.tier: keep
unlisted: keep";

fn shop_with_flow() -> Folder {
    let folder = Folder::with_shop();
    folder.write("flow.yaml", FLOW);
    folder
}

/// Some line of standard output has all these words.
#[track_caller]
fn assert_line(outcome: &Outcome, words: &[&str]) {
    let found = outcome.stdout.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(found, "no line with {words:?} in:\n{}", outcome.stdout);
}

#[test]
fn demo_needs_no_set_up_and_can_be_repeated() {
    let folder = Folder::new();
    for _ in 0..2 {
        let outcome = Outcome::from(folder.command(&["demo"]).env_clear().output().unwrap()).exits(0);
        let (before, after) = outcome.stdout.split_once("After").unwrap();
        assert!(before.contains("@example.org") && after.contains('@') && !after.contains("@example.org"));
    }
    let sales = "SELECT count(*), sum(quantity) FROM orders JOIN customer c ON c.id = customer_id";
    assert_eq!(folder.select("veilflow-demo/masked.db", sales), folder.select("veilflow-demo/shop.db", sales));

    std::fs::remove_file(folder.path("veilflow-demo/masked.db")).unwrap();
    folder.veilflow(&["run", "veilflow-demo/flow.yaml"]).exits(0);
}

#[test]
fn demo_does_not_replace_a_users_files() {
    let folder = shop_with_flow();
    folder.veilflow(&["demo", "."]).exits(2).says("replace");
    assert_eq!(folder.bytes("flow.yaml"), FLOW.as_bytes());
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
}

#[test]
fn plan_shows_where_tables_go_and_how_columns_change_and_writes_nothing() {
    let folder = shop_with_flow();
    let outcome = folder.veilflow(&["plan", "flow.yaml"]).exits(0).hides("anary").hides("audit_log");
    assert_line(&outcome, &["orders", "200", "out/orders"]);
    assert_line(&outcome, &["orders.customer_id", "format_preserving", "customer.id"]);
    assert_line(&outcome, &["customer.notes", "excluded"]);
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
}

#[test]
fn explain_shows_a_scan_without_the_excluded_column_then_masks_then_a_write() {
    let folder = shop_with_flow();
    let outcome = folder.veilflow(&["plan", "flow.yaml", "--explain"]).exits(0).hides("anary").hides(KEY);
    assert_line(&outcome, &["Write", "out/customer"]);

    let plan = folder.veilflow(&["plan", "flow.yaml", "--explain", "--json"]).exits(0).json();
    assert_eq!(plan["status"], "planned");
    let text = named(&plan["tables"], "customer")["plan"].as_str().unwrap();
    let [write, masks, scan] = text.lines().map(str::trim).collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert!(write.starts_with("Write") && masks.contains("mask_email(") && masks.contains("mask_format_preserving("));
    assert!(scan.contains("projection=[id, name, email, phone, born, tier, referrer]"), "{scan}");
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
}

#[test]
fn run_prints_a_summary_to_standard_output() {
    let outcome = shop_with_flow().veilflow(&["run", "flow.yaml"]).exits(0).hides("anary");
    assert_line(&outcome, &["customer", "50", "out/customer"]);
    assert_line(&outcome, &["250 rows", "2 tables", "5 columns masked"]);
    assert_eq!(outcome.stderr, "");
}

#[test]
fn the_report_lists_counts_and_treatments_and_no_values() {
    let folder = shop_with_flow();
    let outcome = folder.veilflow(&["run", "flow.yaml", "--json", "--report", "report.json"]);
    let report = outcome.exits(0).hides("anary").hides(KEY).json();
    assert_eq!(folder.json_file("report.json"), report);
    assert_eq!([&report["status"], &report["name"]], ["done", "refresh"]);
    let [customer, orders] = ["customer", "orders"].map(|name| named(&report["tables"], name));
    assert_eq!([&report["format_version"], &report["rows"], &customer["rows"], &orders["rows"]], [1, 250, 50, 200]);
    for (column, treatment) in [("email", "masked"), ("tier", "kept"), ("phone", "copied"), ("notes", "excluded")] {
        assert_eq!(named(&customer["columns"], column)["treatment"], treatment);
    }
    let follower = named(&orders["columns"], "customer_id");
    assert_eq!([&follower["policy"], &follower["follows"]], ["format_preserving", "customer.id"]);

    let manifest = folder.json_file("out/_manifest.json");
    for stamp in ["flow_hash", "key_fingerprint"] {
        assert!(report[stamp].is_string() && report[stamp] == manifest["tables"][0]["run"][stamp], "{stamp}");
    }
    folder.write("flow.yaml", FLOW.replace("target: out", "target: other"));
    assert_ne!(folder.veilflow(&["plan", "flow.yaml", "--json"]).exits(0).json()["flow_hash"], report["flow_hash"]);
}

#[test]
fn a_refused_run_replaces_an_earlier_report() {
    let folder = shop_with_flow();
    for (code, status) in [(0, "done"), (2, "refused")] {
        folder.veilflow(&["run", "flow.yaml", "--report", "report.json"]).exits(code);
        assert_eq!(folder.json_file("report.json")["status"], status);
    }
}

#[test]
fn a_report_that_cannot_be_written_stops_the_run_before_it_starts() {
    let folder = shop_with_flow();
    folder.veilflow(&["run", "flow.yaml", "--report", "missing/report.json"]).exits(2).says("missing/report.json");
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
}

#[test]
fn a_report_never_replaces_the_flow() {
    let folder = Folder::with_shop();
    let flow = r#"{"source": "in.db", "target": "out"}"#;
    folder.write("flow.json", flow);
    folder.veilflow(&["run", "flow.json", "--report", "./flow.json"]).exits(2);
    assert_eq!(String::from_utf8_lossy(&folder.bytes("flow.json")), flow);
}

#[test]
fn wrong_arguments_are_refused() {
    let folder = shop_with_flow();
    for (option, value) in [("--threads", "0"), ("--threads", "many"), ("--memory", "lots"), ("--memory", "1K")] {
        folder.veilflow(&["run", "flow.yaml", option, value]).exits(2).says(option);
    }
    folder.veilflow(&["run"]).exits(2).says("FLOW");
    folder.veilflow(&[]).exits(2).says("demo");
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
    for size in ["512M", "1.5GiB", "2gb"] {
        folder.veilflow(&["plan", "flow.yaml", "--memory", size]).exits(0);
    }
}

#[test]
fn policies_lists_and_describes_each_policy() {
    let folder = Folder::new();
    let table = folder.veilflow(&["policies"]).exits(0).hides("error");
    let catalogue = folder.veilflow(&["policies", "--json"]).exits(0).json();
    let names = "format_preserving email phone us_ssn credit_card first_name last_name date_shift hash redact \
                 constant set_null keep";
    for name in names.split(' ') {
        assert_line(&table, &[name, "->"]);
        let page = folder.veilflow(&["policies", name]).exits(0);
        for option in named(&catalogue, name)["options"].as_array().unwrap() {
            assert_line(&page, &[option["name"].as_str().unwrap()]);
        }
    }
    assert_eq!(["email", "redact"].map(|name| &named(&catalogue, name)["one_to_one"]), [true, false]);
    folder.veilflow(&["policies", "emial"]).exits(2).says("`email`");
}

#[test]
fn the_policy_reference_is_up_to_date() {
    let generated = Folder::new().veilflow(&["policies", "--markdown"]).exits(0).stdout;
    assert!(
        generated == include_str!("../../docs/policies.md"),
        "run `veilflow policies --markdown > docs/policies.md`"
    );
}

#[test]
fn json_makes_every_command_print_json() {
    let folder = Folder::new();
    for command in ["policies", "keygen", "demo"] {
        let output = folder.veilflow(&[command, "--json"]).exits(0).stdout;
        assert!(serde_json::from_str::<serde_json::Value>(&output).is_ok(), "{command} printed:\n{output}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = shop_with_flow();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Outcome::from(folder.command(&["run", "flow.yaml"]).stdout(writer).output().unwrap()).exits(0);
    assert!(folder.path("out/_manifest.json").exists());
}
