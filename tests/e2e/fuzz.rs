//! Damaged flows, names, formats and manifests get an answer, and never a panic. VEILFLOW_FUZZ multiplies the rounds.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use veilflow_engine::{CancellationToken, Environment, Flow, Job, Options, Purpose};

use crate::support::Folder;

const PIECES: [&str; 30] = [
    "",
    "\"",
    "'",
    ".",
    "*",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ": ",
    "\n",
    "${",
    "\\",
    "é",
    "İ",
    "\u{0}",
    "-1",
    "0",
    "1e999",
    "18446744073709551615",
    "null",
    "&a ",
    "*a",
    "|",
    "{9999}",
    "..",
    "/",
];

fn rounds(usual: u64) -> impl Iterator<Item = StdRng> {
    (0..usual * std::env::var("VEILFLOW_FUZZ").map_or(1, |factor| factor.parse().unwrap())).map(StdRng::seed_from_u64)
}

fn damaged_text(text: &str, random: &mut StdRng) -> String {
    let mut letters: Vec<char> = text.chars().collect();
    for _ in 0..random.random_range(1..3) {
        let start = random.random_range(0..=letters.len());
        letters.splice(
            start..letters.len().min(start + random.random_range(0..4)),
            PIECES.choose(random).unwrap().chars(),
        );
    }
    letters.into_iter().collect()
}

/// Changes one key or value, somewhere inside.
fn damage(value: &mut Value, random: &mut StdRng) {
    let pick = random.random::<u32>() as usize;
    let goes_in = random.random_bool(0.93);
    match value {
        Value::Array(items) if goes_in && !items.is_empty() => {
            let place = pick % items.len();
            damage(&mut items[place], random)
        }
        Value::Object(entries) if goes_in && !entries.is_empty() => {
            let key = entries.keys().nth(pick % entries.len()).unwrap().clone();
            match random.random_bool(0.1) {
                true => _ = entries.remove(&key).map(|value| entries.insert(damaged_text(&key, random), value)),
                false => damage(&mut entries[&key], random),
            }
        }
        Value::String(text) if goes_in => *text = damaged_text(text, random),
        _ => *value = json!([null, true, 0, -1, 7, 77, 255, u64::MAX, 0.5, "", [], {}, [[]]])[pick % 13].clone(),
    }
}

/// Plans a flow, and reads its first rows.
fn tries(runtime: &tokio::runtime::Runtime, folder: &Folder, flow: &str, input: &Value) -> bool {
    let work = async {
        let flow = Flow::parse(flow, &Environment { folder: folder.path(""), ..Environment::default() });
        let mut job = Job::plan(flow, Purpose::Preview, Options::default()).await?;
        job.preview(3, |_| true, &CancellationToken::new()).await
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(work)));
    let outcome = outcome.unwrap_or_else(|_| panic!("a panic on {input}"));
    assert!(
        !outcome.as_ref().is_err_and(|error| error.to_string().contains("stopped unexpectedly")),
        "a panic on {input}"
    );
    outcome.is_ok()
}

#[test]
fn flows() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let folder = Folder::with_shop();
    let whole = json!({
        "source": "in.db",
        "access": {
            "filter": {"orders": "total > 1.5 AND placed < '2025-01-01'"},
            "start": {"customer": {"where": "\"name\" LIKE 'C%'", "percent": 50, "limit": 9}},
            "relationships": [{"child": "orders.(customer_id)", "parent": "main.\"customer\".(id)", "limit": 2}],
            "exclude": ["*.notes"]
        },
        "formats": {"tier": [{"alphabet": "a-z", "length": [2, 4]}, "-", {"range": [1, 99], "width": 2}, {"regex": "(x|y){1,3}"}]},
        "unlisted": "keep",
        "mask": {
            "customer.id": "format_preserving",
            "customer.tier": {"policy": "custom", "format": "tier"},
            "customer.born": {"policy": "date_shift", "days": 9},
            "customer.name": [{"policy": "regex_replace", "pattern": "([a-z]+) ", "when": "id % 2 = 0"}, "full_name"],
            "*.phone": "phone"
        }
    });
    assert!(tries(&runtime, &folder, &whole.to_string(), &whole));
    let optim: Value = serde_json::from_str(
        &crate::optim::Optim::copying(&["customer"]).masking("customer", "email", "Email", "RedactProcessor").text(),
    )
    .unwrap();
    for mut random in rounds(300) {
        let mut flow = if random.random_bool(0.8) { whole.clone() } else { optim.clone() };
        damage(&mut flow, &mut random);
        // Any other source would be a path or a host that the test has not set up.
        flow.get_mut("source").into_iter().for_each(|source| *source = "in.db".into());
        tries(&runtime, &folder, &flow.to_string(), &flow);
        Flow::parse(&damaged_text(&format!("{flow:#}"), &mut random), &Environment::default());
    }
}

#[test]
fn manifests() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let folder = Folder::with_shop();
    folder.copy("in.db", "out", "");
    let whole: Value = serde_json::from_slice(&std::fs::read(folder.path("out/_manifest.json")).unwrap()).unwrap();
    let flow = "{source: out, access: {start: {orders: {limit: 5}}}, unlisted: keep, mask: {customer.id: format_preserving, orders.total: noise}}";
    assert!(tries(&runtime, &folder, flow, &whole));
    for mut random in rounds(150) {
        let mut manifest = whole.clone();
        damage(&mut manifest["tables"], &mut random);
        folder.write("out/_manifest.json", manifest.to_string());
        tries(&runtime, &folder, flow, &manifest);
    }
}
