//! Reads a flow's `mask`, `formats` and `unlisted`.

use std::collections::HashMap;

use serde_json::Value as Json;
use veilflow_connectors::Environment;
use veilflow_udfs::{PolicyTrait, Rule, RuleError, check_format};

use crate::document::{Fields, Node, Value};
use crate::finding::{Placed, suggest};
use crate::names::Name;
use crate::{Findings, Formats, Place};

/// The variable that holds the password of a `password` rule with no `value`.
pub(crate) const PASSWORD_VARIABLE: &str = "VEILFLOW_PASSWORD";

#[derive(Clone)]
pub(crate) struct Masking {
    pub lines: Vec<MaskLine>,
    pub unlisted: Unlisted,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unlisted {
    Check,
    Fail,
    Keep,
}

#[derive(Clone)]
pub(crate) struct MaskLine {
    pub columns: Name,
    /// The alternative interpretations of the name, each as a column and a path inside that column.
    pub nested: Vec<(Name, String)>,
    /// The first rule whose `when` is true applies. Empty if a rule is invalid, but the line still covers its columns.
    pub rules: Vec<PlacedRule>,
}

#[derive(Clone)]
pub(crate) struct PlacedRule {
    pub rule: Rule,
    pub when: Option<Placed<String>>,
    /// Set by `collisions: fail`: the user accepts the risk of violating a unique key.
    pub accepts_collisions: bool,
    pub place: Place,
    option_places: Vec<Placed<String>>,
}

impl PlacedRule {
    pub fn new(rule: Rule, place: Place) -> Self {
        Self { rule, when: None, accepts_collisions: false, place, option_places: Vec::new() }
    }

    pub fn place_of(&self, option: Option<&str>) -> Place {
        self.option_places
            .iter()
            .find(|option_name| Some(option_name.value.as_str()) == option)
            .map_or(self.place, |option_name| option_name.place)
    }
}

impl PartialEq for PlacedRule {
    fn eq(&self, other: &Self) -> bool {
        self.rule == other.rule
            && self.when.as_ref().map(|when| &when.value) == other.when.as_ref().map(|when| &when.value)
    }
}

impl Masking {
    /// `None` for a plain copy.
    pub fn read(flow: &Fields, shared: &Formats, environment: &Environment, findings: &mut Findings) -> Option<Self> {
        let word = flow.choice("unlisted", &["check", "fail", "keep"], findings);
        let unlisted = match word {
            Some("keep") => Unlisted::Keep,
            Some("fail") => Unlisted::Fail,
            _ => Unlisted::Check,
        };
        let shared = shared.iter().map(|(name, definition)| (name.clone(), Some(definition.clone())));
        let formats = shared.chain(formats(flow, findings)).collect();
        let password =
            environment.variable(PASSWORD_VARIABLE).filter(|password| !password.is_empty()).map(String::from);
        let reader = RuleReader { formats, unlisted: word.filter(|word| *word != "check"), password };
        // An empty `mask:` still enables masking. Otherwise, commenting out its lines would make an unmasked copy.
        let place = flow.place_of("mask").or(flow.place_of("unlisted").filter(|_| unlisted != Unlisted::Keep))?;
        let lines = flow.entries("mask", findings).iter().filter_map(|(key, node)| {
            let rules = reader.rules(node, findings).unwrap_or_default();
            let nested = Name::with_paths(key);
            let column_name =
                Name::of_column(key, &mut Findings::default()).or_else(|| nested.first().map(|(name, _)| name.clone()));
            Some(MaskLine { columns: column_name.or_else(|| Name::of_column(key, findings))?, nested, rules })
        });
        Some(Self { lines: lines.collect(), unlisted, place })
    }
}

/// Reads the format definitions by name. An invalid definition is reported, and stored as `None`.
fn formats(flow: &Fields, findings: &mut Findings) -> HashMap<String, Option<Json>> {
    let entries = flow.entries("formats", findings);
    let validate = |(name, node): &(Placed<String>, Node)| {
        let refuse = |refusal: RuleError| {
            findings.error(node.place, format!("the format `{}`: {}", name.value, refusal.message), refusal.help)
        };
        let definition = node.json().and_then(|json| check_format(&json).map_err(refuse).ok().map(|()| json));
        (name.value.clone(), definition)
    };
    entries.iter().map(validate).collect()
}

struct RuleReader {
    formats: HashMap<String, Option<Json>>,
    /// The flow's `unlisted` setting, if it is not the default.
    unlisted: Option<&'static str>,
    password: Option<String>,
}

impl RuleReader {
    fn rules(&self, node: &Node, findings: &mut Findings) -> Option<Vec<PlacedRule>> {
        let rules: Vec<Option<PlacedRule>> = node.items().iter().map(|item| self.rule(item, findings)).collect();
        let rules: Vec<PlacedRule> = rules.into_iter().collect::<Option<_>>()?;
        let (place, message) = match rules.split_last() {
            None => (node.place, "this list has no rules"),
            Some((last, _)) if last.when.is_some() => {
                (last.place, "the last rule has a `when`, so some rows would have no rule")
            }
            Some((_, others)) => match others.iter().find(|rule| rule.when.is_none()) {
                Some(unconditional) => {
                    (unconditional.place, "this rule has no `when`, so those after it would never apply")
                }
                None => return Some(rules),
            },
        };
        findings.error(place, message, "write a list in which every rule but the last has a `when`");
        None
    }

    fn rule(&self, node: &Node, findings: &mut Findings) -> Option<PlacedRule> {
        let entries = if let Value::Map(entries) = &node.value { &entries[..] } else { &[] };
        let policy = match (&node.value, entries.iter().find(|(key, _)| key.value == "policy")) {
            (Value::Text(_) | Value::Invalid, _) => node,
            (_, Some((_, policy))) => policy,
            _ => {
                let help = "write a policy's name, such as `email`, or {policy: NAME, OPTION: VALUE}";
                findings.error(node.place, "this rule names no policy", help);
                return None;
            }
        };
        let policy = policy.text("`policy`", findings)?;
        let refuse =
            |place, refusal: RuleError, findings: &mut Findings| findings.error(place, refusal.message, refusal.help);
        let rule = Rule::named(&policy.value).map_err(|refusal| refuse(policy.place, refusal, findings)).ok()?;
        let mut placed = PlacedRule::new(rule, policy.place);
        let mut is_valid = true;
        if let Some(word) = self.unlisted.filter(|_| placed.rule.option("unlisted").is_ok()) {
            placed.rule.set("unlisted", word.into()).ok()?;
        }
        for (key, value) in entries {
            match key.value.as_str() {
                "policy" => {}
                "collisions" => placed.accepts_collisions = value.choice("`collisions`", &["fail"], findings).is_some(),
                "when" => placed.when = Some(value.text("`when`", findings)?),
                option => {
                    let place = if placed.rule.option(option).is_ok() { value.place } else { key.place };
                    let json = value.json().and_then(|json| self.inline_formats(option, json, place, findings));
                    is_valid &= json.is_some_and(|json| {
                        placed.rule.set(option, json).map_err(|refusal| refuse(place, refusal, findings)).is_ok()
                    });
                    placed.option_places.push(Placed { value: option.into(), place });
                }
            }
        }
        if placed.rule.has(PolicyTrait::SetsPassword) && placed.rule.value("value").is_none() {
            match &self.password {
                Some(password) => placed.rule.set("value", password.as_str().into()).ok()?,
                None => findings.warning(
                    None,
                    format!("{PASSWORD_VARIABLE} is not set, so the copy's users get a password that nobody knows"),
                    "set it to let people log in to the copy",
                ),
            }
        }
        is_valid.then_some(placed)
    }

    /// Replaces each format name in an option's value with the format's definition.
    fn inline_formats(&self, option: &str, mut value: Json, place: Place, findings: &mut Findings) -> Option<Json> {
        match (option, &mut value) {
            ("format", Json::String(name)) => {
                return self.formats.get(name).cloned().unwrap_or_else(|| {
                    let help = suggest(
                        name,
                        self.formats.keys().map(String::as_str),
                        "define it under `formats`, or write {regex: ...}",
                    );
                    findings.error(place, format!("there is no format `{name}`"), help);
                    None
                });
            }
            ("paths", Json::Object(paths)) => {
                for (option, value) in paths.values_mut().filter_map(Json::as_object_mut).flatten() {
                    *value = self.inline_formats(option, value.take(), place, findings)?;
                }
            }
            _ => {}
        }
        Some(value)
    }
}
