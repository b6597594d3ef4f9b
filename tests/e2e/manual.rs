//! The manual's examples, and the help that editors and shells get.

use std::path::Path;

use serde_json::Value;

use crate::support::{Folder, Outcome};

/// Each block of code in this language, with its page.
fn blocks(language: &str) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = std::fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let of_page = |page: std::path::PathBuf| {
        let text = std::fs::read_to_string(&page).unwrap_or_default();
        let blocks =
            text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        blocks.map(|block| (page.file_name().unwrap().display().to_string(), block.to_owned())).collect::<Vec<_>>()
    };
    pages.flat_map(of_page).collect()
}

#[test]
fn each_flow_in_the_manual_is_understood_and_fits_the_schema() {
    let folder = Folder::new();
    let flows = blocks("yaml");
    assert!(flows.len() > 10);
    std::fs::create_dir(folder.path("company")).unwrap();
    for included in ["company/people.yaml", "company/payments.yaml"] {
        folder.write(included, "unlisted: check\n");
    }
    let mut documents = Vec::new();
    for (page, text) in flows {
        let text =
            if text.lines().any(|line| line.starts_with("source:")) { text } else { format!("source: in.db\n{text}") };
        let names = text.split("${").skip(1).filter_map(|rest| rest.split_once('}'));
        let variables = names.map(|(name, _)| (name.to_owned(), "x".to_owned())).collect();
        let flow = veilflow_engine::Flow::parse(
            &text,
            &veilflow_engine::Environment { variables, ..veilflow_engine::Environment::of_process(folder.path("")) },
        );
        assert!(!flow.findings().has_errors(), "{page}: {:?}\n{text}", flow.findings());
        documents.push(flow.document().unwrap());
    }
    folder.write("flows.json", Value::from(documents).to_string());
    folder.write("schema.json", folder.veilflow(&["schema"]).exits(0).stdout);
    let script = "import json, jsonschema\n\
                  check = jsonschema.Draft7Validator(json.load(open('schema.json')))\n\
                  for flow in json.load(open('flows.json')): check.validate(flow)\n\
                  print([check.is_valid({'source': 'a', 'mask': {'t.c': rule}}) for rule in ['email', 'emial', {'policy': 'email', 'days': 1}]])";
    assert_eq!(folder.python(script), "[True, False, False]");
}

#[test]
fn the_schema_has_the_keys_that_a_flow_has() {
    let folder = Folder::new();
    let schema = Folder::new().veilflow(&["schema"]).json();
    for (part, flow) in [
        ("", "@"),
        ("source", "source: @"),
        ("access", "access: @"),
        ("start", "access: {start: {t: @}}"),
        ("relationship", "access: {relationships: [@]}"),
        ("target", "target: @"),
        ("replicate", "replicate: @"),
    ] {
        let keys = schema["definitions"].get(part).unwrap_or(&schema)["properties"].as_object().unwrap().keys();
        let refusal = folder.run(&flow.replace('@', "{zzzzzzzzzzzz: 1}")).exits(2).stderr;
        let mut theirs: Vec<&str> =
            refusal.split_once("its keys are ").unwrap().1.lines().next().unwrap().split(", ").collect();
        theirs.sort();
        assert_eq!(theirs, std::collections::BTreeSet::from_iter(keys).into_iter().collect::<Vec<_>>(), "{part}");
    }
}

#[test]
fn bash_completes_commands() {
    let folder = Folder::new();
    folder.write("veilflow.bash", folder.veilflow(&["completions", "bash"]).exits(0).stdout);
    let script = "source veilflow.bash; COMP_WORDS=(veilflow repl); COMP_CWORD=1; _veilflow veilflow repl veilflow; echo $COMPREPLY";
    let output = std::process::Command::new("bash").args(["-c", script]).current_dir(folder.path("")).output();
    assert_eq!(Outcome::from(output.unwrap()).exits(0).stdout, "replicate\n");
}
