//! A rule: a policy with validated options.

use std::fmt;

use serde_json::{Map, Value};

use crate::{Accepts, POLICIES, Policy, PolicyOption};

/// Why a rule cannot be used, and what to do about it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}: {help}")]
pub struct RuleError {
    pub message: String,
    pub help: String,
    /// The option that caused the error, if any.
    pub option: Option<String>,
}

impl RuleError {
    pub(crate) fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into(), option: None }
    }

    pub(crate) fn of_regex(error: Option<&regex_syntax::Error>) -> Self {
        let cause = match error {
            Some(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
            Some(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
            _ => "it is too large".into(),
        };
        Self::new(
            format!("the regular expression cannot be used: {cause}"),
            "correct it; the syntax is that of Rust's `regex`",
        )
    }

    /// Prefixes the message with the thing that the error is about.
    pub fn within(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub(crate) fn at(self, option: &str) -> Self {
        Self { option: Some(option.into()), ..self }
    }
}

/// Returns the candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

#[derive(Clone)]
pub struct Rule {
    policy: &'static Policy,
    options: Map<String, Value>,
}

impl Rule {
    /// Creates a rule for the named policy, with its default options.
    pub fn named(name: &str) -> Result<Self, RuleError> {
        let Some(policy) = POLICIES.iter().find(|policy| policy.name == name) else {
            let help = match closest(name, POLICIES.iter().map(|policy| policy.name)) {
                Some(near) => format!("did you mean `{near}`? `veilflow policies` lists them all"),
                None => "`veilflow policies` lists the policies".into(),
            };
            return Err(RuleError::new(format!("there is no policy `{name}`"), help).at("policy"));
        };
        Ok(Self { policy, options: Map::new() })
    }

    /// Creates a rule for the named policy, with the options in a JSON object.
    pub fn with_options(name: &str, options: &Value) -> Result<Self, RuleError> {
        let mut rule = Self::named(name)?;
        for (name, value) in options.as_object().into_iter().flatten().filter(|(name, _)| *name != "policy") {
            rule.set(name, value.clone())?;
        }
        Ok(rule)
    }

    /// Parses a rule as written in a flow: either a policy's name, or an object with `policy` and options.
    pub fn from_value(value: &Value) -> Result<Self, RuleError> {
        match value.as_str().or(value["policy"].as_str()) {
            Some(name) => Self::with_options(name, value),
            None => Err(RuleError::new(
                "this rule names no policy",
                "write a policy's name, or {policy: NAME, OPTION: VALUE}",
            )),
        }
    }

    /// The inverse of [`Self::from_value`].
    pub fn to_value(&self) -> Value {
        Value::Object([("policy".into(), self.policy.name.into())].into_iter().chain(self.options.clone()).collect())
    }

    pub fn set(&mut self, name: &str, value: Value) -> Result<(), RuleError> {
        let option = self.option(name)?;
        let Some(value) = option.accepts.read(value) else {
            let message = format!("`{name}` must be {}", option.accepts);
            return Err(RuleError::new(message, format!("`{name}`: {}", option.summary)).at(name));
        };
        self.options.insert(name.into(), value);
        self.options.sort_keys();
        Ok(())
    }

    pub fn option(&self, name: &str) -> Result<&'static PolicyOption, RuleError> {
        let options = self.policy.options;
        options.iter().find(|option| option.name == name).ok_or_else(|| {
            let names: Vec<&str> = options.iter().map(|option| option.name).collect();
            let help = match closest(name, names.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None if names.is_empty() => "it takes no options".into(),
                None => format!("its options are {}", names.join(", ")),
            };
            RuleError::new(format!("`{}` has no option `{name}`", self.policy.name), help).at(name)
        })
    }

    pub fn policy(&self) -> &'static Policy {
        self.policy
    }

    pub fn has(&self, policy_trait: crate::PolicyTrait) -> bool {
        self.policy().traits.contains(&policy_trait)
    }

    pub fn is_keep(&self) -> bool {
        self.policy.name == "keep"
    }

    /// Whether a value that is not NULL can become NULL.
    pub fn makes_nulls(&self) -> bool {
        self.policy.name == "set_null" || self.text("invalid") == Some("set_null")
    }

    /// The other columns of the row that the rule reads, as `(option, column)`.
    pub fn row_columns(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let options = self.policy.options.iter().filter(|option| option.accepts == Accepts::Column);
        options.filter_map(|option| Some((option.name, self.text(option.name)?)))
    }

    pub fn is_repeatable(&self) -> bool {
        self.flag("repeatable").unwrap_or(true) && self.nested_rules().all(|rule| rule.is_repeatable())
    }

    /// Returns the nested rules in the `paths` and `keys` options.
    pub fn nested_rules(&self) -> impl Iterator<Item = Self> {
        let entries = ["paths", "keys"].into_iter().filter_map(|option| self.value(option)?.as_object()).flatten();
        entries.filter_map(|(_, rule)| Self::from_value(rule).ok())
    }

    /// Whether the mask needs the original and the masked values of every other masked column in the row.
    pub fn reads_masked_columns(&self) -> bool {
        self.policy.name == "text"
    }

    /// Whether the rule is for free text or documents, which contain other values. The `text` policy does not search
    /// for such a column's values in the rest of the row.
    pub fn masks_text_or_documents(&self) -> bool {
        matches!(self.policy.name, "text" | "prose" | "json" | "regex_replace")
    }

    /// Whether any part of a value can pass through the rule unmasked.
    pub fn may_leave_text_unmasked(&self) -> bool {
        self.text("invalid") == Some("keep")
            || matches!(self.policy.name, "keep" | "text" | "json" | "regex_replace" | "sql" | "shuffle")
    }

    /// Whether the values that the rule masks can identify a person. A town, a trait or a whole document cannot.
    pub fn hides_identifiers(&self) -> bool {
        const NON_IDENTIFYING: &str = "keep shuffle text prose json regex_replace first_name last_name place city \
                                       region postal_code country company job_title url date_shift date_age noise \
                                       bucket";
        !crate::text::is_among(NON_IDENTIFYING, self.policy.name)
    }

    pub fn value(&self, name: &str) -> Option<&Value> {
        self.options.get(name)
    }

    pub(crate) fn number(&self, name: &str) -> Option<f64> {
        self.options.get(name)?.as_f64()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.options.get(name)?.as_bool()
    }

    pub(crate) fn integer(&self, name: &str) -> Option<i64> {
        self.options.get(name)?.as_i64()
    }

    pub(crate) fn count(&self, name: &str) -> Option<usize> {
        self.integer(name)?.try_into().ok()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.options.get(name)?.as_str()
    }

    pub(crate) fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        self.options.get(name).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }
}

impl Accepts {
    /// Validates a value and converts it to its stored form. A string is accepted for a number or a flag, because
    /// variables expand to strings.
    fn read(self, value: Value) -> Option<Value> {
        let text = match &value {
            Value::Array(items) if matches!(self, Self::TextList | Self::Names) => {
                return items.iter().map(|item| Self::Text.read(item.clone())).collect();
            }
            Value::Object(_) if self == Self::Rules => return Some(value),
            _ if self == Self::Format => return Some(value),
            Value::String(text) => text.clone(),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return None,
        };
        match self {
            Self::Flag => text.to_lowercase().parse().ok().map(Value::Bool),
            Self::Integer { min, max } => text.parse().ok().filter(|n| (min..=max).contains(n)).map(Value::from),
            Self::Choice(words) => words.contains(&text.as_str()).then_some(text.into()),
            Self::Number => text.parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number),
            Self::Rules | Self::Format => None,
            Self::Text | Self::Name | Self::Column => Some(text.into()),
            Self::TextList | Self::Names => Some(vec![text].into()),
        }
    }
}

impl fmt::Display for Accepts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Flag => write!(f, "true or false"),
            Self::Integer { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Number => write!(f, "a number"),
            Self::Text => write!(f, "text"),
            Self::Name => write!(f, "a name"),
            Self::Rules => write!(f, "a map of `path: rule`"),
            Self::Format => write!(f, "a format"),
            Self::Choice(words) => write!(f, "one of {}", words.join(", ")),
            Self::TextList => write!(f, "a list of values"),
            Self::Names => write!(f, "a list of names"),
            Self::Column => write!(f, "a column's name"),
        }
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.policy.name == other.policy.name && self.options == other.options
    }
}

/// Omits free text and lists, because they may contain values from the data.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = self.options.iter().map(|(name, value)| match self.option(name).map(|option| option.accepts) {
            Ok(Accepts::Text | Accepts::TextList | Accepts::Format) if name != "scope" => name.clone(),
            Ok(Accepts::Rules) => {
                let rule = |(path, rule)| {
                    format!("{path}: {}", Self::from_value(rule).map(|rule| rule.to_string()).unwrap_or_default())
                };
                value.as_object().into_iter().flatten().map(rule).collect::<Vec<_>>().join(", ")
            }
            Ok(Accepts::Names) => format!("{name}: {}", self.texts(name).collect::<Vec<_>>().join(" ")),
            Ok(Accepts::Number) => format!("{name}: {}", value.as_f64().unwrap_or_default()),
            _ => format!("{name}: {}", value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
        });
        match shown.collect::<Vec<_>>().join(", ") {
            options if options.is_empty() => f.write_str(self.policy.name),
            options => write!(f, "{} ({options})", self.policy.name),
        }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
