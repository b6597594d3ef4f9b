//! The `policies` command, which prints a catalogue generated from the policy descriptors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use veilflow_engine::udfs::{ColumnSpec, Key, Kind, Mask, POLICIES, Policy, Rule};

use crate::output::{Failure, print, print_json, table};

const EXAMPLE_KEY: &str = "the key of the examples, which is no secret";

pub fn list(name: Option<&str>, markdown: bool, json: bool) -> Result<(), Failure> {
    let named = name.map(Rule::named).transpose().map_err(|refusal| Failure::refused(refusal.message, refusal.help))?;
    let policies = named.as_ref().map_or_else(|| POLICIES.to_vec(), |rule| vec![rule.policy()]);
    if json {
        print_json(&policies);
    } else if markdown {
        print(format_args!(
            "{}{}",
            include_str!("policies-intro.md"),
            policies.into_iter().map(section).collect::<Vec<_>>().join("\n\n")
        ));
    } else if let [policy] = policies[..] {
        let options = policy
            .options
            .iter()
            .map(|option| vec![option.name.into(), option.accepts.to_string(), option.summary.into()]);
        print(format_args!(
            "{}\n\n{}\n\n{}\nExample: {}",
            policy.name,
            policy.summary,
            traits_line(policy),
            example(policy, "")
        ));
        if !policy.options.is_empty() {
            print(format_args!("\n{}", table(&["option", "takes", "meaning"], options)));
        }
    } else {
        let row = |policy: &Policy| {
            vec![
                policy.name.into(),
                kinds(policy),
                if policy.one_to_one { "yes" } else { "no" }.into(),
                example(policy, ""),
            ]
        };
        print(table(&["policy", "columns", "one-to-one", "example"], policies.into_iter().map(row)));
        print("\n`veilflow policies NAME` describes one, with its options.");
    }
    Ok(())
}

fn kinds(policy: &Policy) -> String {
    if policy.kinds.is_empty() {
        "any".into()
    } else {
        policy.kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ")
    }
}

fn traits_line(policy: &Policy) -> String {
    format!("Columns: {}.{}", kinds(policy), if policy.one_to_one { " One-to-one." } else { "" })
}

/// Masks the descriptor's example value with the real policy, so that the example cannot go stale.
fn example(policy: &Policy, quote: &str) -> String {
    let masked = || -> Result<String, Box<dyn std::error::Error>> {
        let rule = Rule::with_options(policy.name, &serde_json::from_str(policy.example.options)?)?;
        let values: ArrayRef = Arc::new(StringArray::from(vec![policy.example.value]));
        // A number with no fixed precision is also represented as text.
        let slot = if policy.kinds.is_empty() || policy.kinds.contains(&Kind::Text) {
            ColumnSpec::text()
        } else {
            ColumnSpec { kind: Kind::Decimal, ..ColumnSpec::text() }
        };
        let masked = Mask::new(&rule, &slot, &Key::from_secret(EXAMPLE_KEY)?)?.apply(&values, &[])?;
        Ok(if masked.is_null(0) { "NULL" } else { masked.as_string::<i32>().value(0) }.into())
    };
    if policy.example.value.is_empty() {
        return format!(
            "{quote}{}{quote}",
            if policy.example.options == "{}" { policy.name } else { policy.example.options }
        );
    }
    let options = if policy.example.options == "{}" {
        String::new()
    } else {
        format!(" with {quote}{}{quote}", policy.example.options)
    };
    format!(
        "{quote}{}{quote} -> {quote}{}{quote}{options}",
        policy.example.value,
        masked().unwrap_or_else(|error| format!("error: {error}"))
    )
}

fn section(policy: &Policy) -> String {
    let rows: String = policy
        .options
        .iter()
        .map(|option| format!("\n| `{}` | {} | {} |", option.name, option.accepts, option.summary))
        .collect();
    let options = if rows.is_empty() { rows } else { format!("\n\n| Option | Takes | Meaning |\n|---|---|---|{rows}") };
    format!(
        "## `{}`\n\n{}\n\n{} Example: {}{options}",
        policy.name,
        policy.summary,
        traits_line(policy),
        example(policy, "`")
    )
}
