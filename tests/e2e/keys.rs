//! Where the masking key comes from, and what happens without a sound one.

use crate::support::{Folder, KEY, Outcome};

const FLOW: &str = "source: in.db\ntarget: out.db\nmask: {customer.email: email}\nunlisted: keep";

fn run(folder: &Folder, variable: Option<&str>, arguments: &[&str]) -> Outcome {
    folder.write("flow.yaml", FLOW);
    let mut command = folder.command(&[&["run", "flow.yaml", "--json"], arguments].concat());
    command.env_clear().envs(variable.map(|key| ("VEILFLOW_KEY", key))).output().unwrap().into()
}

/// The key's fingerprint and the masked values. The target is removed for the next run.
#[track_caller]
fn masked(folder: &Folder, outcome: Outcome) -> (serde_json::Value, String) {
    let fingerprint = outcome.exits(0).hides(KEY).json()["key_fingerprint"].take();
    let emails = folder.select("out.db", "SELECT email FROM customer ORDER BY id");
    std::fs::remove_file(folder.path("out.db")).unwrap();
    assert!(fingerprint.is_string() && !emails.contains("canary"));
    (fingerprint, emails)
}

#[test]
fn keygen_prints_a_new_key_each_time_and_each_masks_differently() {
    let folder = Folder::with_shop();
    let [first, second] = [(); 2].map(|()| {
        let key = folder.veilflow(&["keygen"]).exits(0).stdout;
        assert!(key.trim().len() >= 32 && key.lines().count() == 1, "{key}");
        folder.write("key", key);
        masked(&folder, run(&folder, None, &["--key-file", "key"]))
    });
    assert!(first.0 != second.0 && first.1 != second.1);
}

#[test]
fn a_key_file_beats_the_variable_however_an_editor_saved_it() {
    let folder = Folder::with_shop();
    let expected = masked(&folder, run(&folder, Some(KEY), &[]));
    for contents in [KEY.to_owned(), format!("{KEY}\n"), format!(" {KEY}\r\n\r\n"), format!("\u{feff}{KEY}\r\n")] {
        folder.write("key", &contents);
        let outcome = run(&folder, Some("another key, which is long enough to use"), &["--key-file", "key"]);
        assert_eq!(masked(&folder, outcome).0, expected.0, "{contents:?}");
    }
}

#[test]
fn a_short_or_missing_key_is_refused_and_not_shown() {
    let folder = Folder::with_shop();
    let short = "hunter2-is-one-character-short!";
    run(&folder, Some(short), &[]).exits(2).says("VEILFLOW_KEY").says("32").says("keygen").hides("hunter2");
    run(&folder, Some(""), &[]).exits(2).says("VEILFLOW_KEY");
    run(&folder, Some(KEY), &["--key-file", "absent.key"]).exits(2).says("absent.key");
    folder.write("short.key", format!("{short}\n"));
    run(&folder, Some(KEY), &["--key-file", "short.key"]).exits(2).says("short.key").hides("hunter2");
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db", "short.key"]);
}

#[test]
fn with_no_key_each_run_masks_with_a_random_one_and_says_so() {
    let folder = Folder::with_shop();
    let [first, second] = [(); 2].map(|()| {
        let outcome = run(&folder, None, &[]).says("random key");
        assert_eq!(outcome.json()["key_is_random"], true);
        masked(&folder, outcome)
    });
    assert_ne!(first.1, second.1);
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
}

#[test]
fn a_plain_copy_needs_no_key() {
    let folder = Folder::with_shop();
    folder.write("flow.yaml", "source: in.db\ntarget: out");
    let outcome = Outcome::from(folder.command(&["run", "flow.yaml"]).env_clear().output().unwrap()).exits(0);
    assert!(outcome.stdout.contains("plain copy") && outcome.stderr.is_empty(), "{outcome:?}");
}
