//! The `schema` and `completions` commands, which support editors and shells.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::{Value, json};
use veilflow_engine::Error;
use veilflow_engine::connectors::{self, Connector, ConnectorOption, Side};
use veilflow_engine::udfs::{Accepts, POLICIES, Policy};

use crate::args::Cli;
use crate::output::{Failure, print, print_json};

/// Returns the JSON Schema of a rule for this policy, when the rule is written as a map.
fn rule(policy: &Policy) -> Value {
    let mut keys = json!({"policy": {"const": policy.name, "description": policy.summary}, "when": {}, "collisions": {"const": "fail"}});
    for option in policy.options {
        keys[option.name] = json!({"description": option.summary});
        if let Accepts::Choice(words) = option.accepts {
            keys[option.name]["examples"] = words.into();
        }
    }
    json!({"type": "object", "required": ["policy"], "additionalProperties": false, "properties": keys})
}

fn connector_option(option: &ConnectorOption) -> Value {
    match option.accepts {
        // YAML reads these two words as booleans.
        connectors::OptionValueKind::Choice(words) if words != ["true", "false"] => {
            json!({"description": option.summary, "enum": words})
        }
        _ => json!({"description": option.summary}),
    }
}

pub fn schema() -> Result<(), Failure> {
    let mut schema: Value = serde_json::from_str(include_str!("flow.schema.json")).map_err(Error::internal)?;
    let forms =
        POLICIES.iter().flat_map(|policy| [json!({"const": policy.name, "description": policy.summary}), rule(policy)]);
    schema["definitions"]["rule"] = json!({"anyOf": forms.collect::<Value>()});
    for (name, side) in [("source", Side::Source), ("target", Side::Target)] {
        for option in Connector::options_for(side) {
            schema["definitions"][name]["properties"][option.name] = connector_option(option);
        }
    }
    print_json(&schema);
    Ok(())
}

pub fn completions(shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "veilflow", &mut script);
    print(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}
