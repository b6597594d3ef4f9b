//! Translates Optim's formats and processors to masking rules.

use serde_json::Value as Json;
use veilflow_udfs::Rule;

use super::tree::{entry, map, normalize, not_understood, text};
use crate::document::Node;
use crate::{Findings, Formats};

pub const OPTIM_PROCESSORS: [&str; 7] = [
    "RedactProcessor",
    "FormatPreservingRedactionProcessor",
    "RandomFormatFabricationProcessor",
    "RepeatableFormatFabricationProcessor",
    "FormatPreservingTokenizationProcessor",
    "RandomNoiseProcessor",
    "RepeatableNoiseProcessor",
];

/// Optim's formats, each with its policy and its category. A format name may also end in `_CaseSensitive`.
pub const OPTIM_FORMATS: [(&str, &str, &str); 15] = [
    ("Email", "email", "Email"),
    ("NameBasedEmail", "email", "Email"),
    ("EnglishEmail", "email", "Email"),
    ("EmailDomainSuffix", "format_preserving", "Email"),
    ("CreditCard", "credit_card", "Credit_card_information"),
    ("AmericanExpressCard", "credit_card", "Credit_card_information"),
    ("UsaSocialSecurityNumber", "us_ssn", "Personal_information"),
    ("CanadianSIN", "ca_sin", "Personal_information"),
    ("USZipCodes", "postal_code", "Address"),
    ("USAddressSimple", "street_address", "Address"),
    ("USAddressWithSecondary", "street_address", "Address"),
    ("USStreetNames", "street_address", "Address"),
    ("StreetSuffix", "format_preserving", "Address"),
    ("Countries", "country", "Address"),
    ("Ethnicity", "format_preserving", "Personal_information"),
];

pub fn rule(column: &Node, formats: &Formats, findings: &mut Findings) -> Option<Node> {
    column.allow_only("column_name_source column_name_target masking_properties", findings);
    let properties = column.section("masking_properties", "masking_definition_id magen_function", findings);
    let Some(function) = properties.and_then(|properties| properties.section("magen_function", "type", findings))
    else {
        let name = column.word("column_name_source").unwrap_or("a column");
        not_understood(column.place, format_args!("mask of {name}, which has no `magen_function`,"), findings);
        return None;
    };
    let format = function.required("name", findings)?;
    let processor = function.required("type", findings)?;
    let rule = import_rule(format, processor, formats).map_err(|what| not_understood(function.place, what, findings));
    let place = function.place;
    Some(match rule.ok()? {
        Json::Object(options) => {
            map(place, options.iter().map(|(key, value)| entry(key, text(place, value.as_str().unwrap_or_default()))))
        }
        policy => text(place, policy.as_str()?),
    })
}

/// Returns the rule for a processor and a format, which is one of Optim's or is in `formats`. The error names whichever
/// is unknown.
pub fn import_rule(format: &str, processor: &str, formats: &Formats) -> Result<Json, String> {
    let stem = normalize(format);
    let standard = OPTIM_FORMATS
        .iter()
        .find(|(format_name, ..)| normalize(format_name) == stem.strip_suffix("casesensitive").unwrap_or(&stem));
    let format_policy = standard.map(|(_, policy, _)| *policy).or(formats.contains_key(format).then_some("custom"));
    let format_policy = format_policy.ok_or_else(|| format!("format `{format}`"))?;
    let is_one_to_one = Rule::named(format_policy).is_ok_and(|rule| rule.policy().one_to_one);
    let (policy, is_repeatable) = match normalize(processor).trim_end_matches("processor") {
        "redact" | "formatpreservingredaction" => ("redact", true),
        "randomformatfabrication" => (format_policy, false),
        "repeatableformatfabrication" => (format_policy, true),
        "formatpreservingtokenization" => (if is_one_to_one { format_policy } else { "format_preserving" }, true),
        "randomnoise" => ("noise", false),
        "repeatablenoise" => ("noise", true),
        _ => return Err(format!("processor `{processor}`")),
    };
    let options =
        [(policy == "custom").then_some(("format", format)), (!is_repeatable).then_some(("repeatable", "false"))];
    Ok(match options {
        [None, None] => policy.into(),
        _ => [("policy", policy)].into_iter().chain(options.into_iter().flatten()).collect(),
    })
}
