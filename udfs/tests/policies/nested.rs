//! `json`, on JSON text and on Arrow's structs and maps.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use veilflow_udfs::ColumnSpec;

use crate::support::*;
use crate::values::fill;

fn paths(paths: Value) -> String {
    format!("json {}", json!({"paths": paths, "unlisted": "keep"}))
}

fn document(depth: u32, rng: &mut StdRng) -> Value {
    match rng.random_range(if depth == 0 { 2..6 } else { 0..5 }) {
        0 => (0..rng.random_range(0..4)).map(|_| document(depth - 1, rng)).collect(),
        1 | 4 if depth > 0 => {
            let member = |_| (*["s", "t", "}\"", "é"].choose(rng).unwrap(), document(depth - 1, rng));
            (0..3).map(member).collect()
        }
        2 => [Value::Null, true.into(), 1.5.into(), (-7).into()].choose(rng).unwrap().clone(),
        _ => fill("aaa\"\\\n],я{:aaa", rng).into(),
    }
}

/// A reference implementation of `**.s: redact` on a parsed document.
fn redacted(value: &Value, is_covered: bool) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| redacted(item, is_covered)).collect(),
        Value::Object(members) => {
            members.iter().map(|(name, member)| (name, redacted(member, is_covered || name == "s"))).collect()
        }
        Value::String(text) if is_covered => mask_one("redact", text).into(),
        Value::Number(number) if is_covered => mask_one("redact", &number.to_string()).into(),
        other => other.clone(),
    }
}

#[test]
fn masking_the_text_agrees_with_masking_the_parsed_document() {
    let mut rng = rng();
    let documents: Vec<Value> = (0..300).map(|_| document(4, &mut rng)).collect();
    let texts: Vec<String> =
        documents.iter().flat_map(|document| [format!("{document}"), format!("{document:#}")]).collect();
    for (row, masked) in masked(&paths(json!({"**.s": "redact"})), &texts).iter().enumerate() {
        assert_eq!(serde_json::from_str::<Value>(masked).unwrap(), redacted(&documents[row / 2], false));
    }
}

#[test]
fn text_outside_the_listed_paths_is_kept_byte_for_byte() {
    let document =
        |text: &str| format!(r#"{{ "n":9007199254740993123456789, "e": 1.0E+2,"s": "{text}", "u": "\u00e9" }}"#);
    assert_eq!(mask_one(&paths(json!({"s": "redact"})), &document("canary")), document("******"));
}

#[test]
fn the_most_specific_path_wins() {
    let rule =
        paths(json!({"a": "redact", "a.keep": "keep", "a.gone": "set_null", "l[1]": "redact", "\"x.y\"": "redact"}));
    assert_eq!(
        mask_one(
            &rule,
            r#"{"a":{"b":["pq"],"keep":"pq","gone":{"c":[1]}},"l":["pq","pq","pq"],"x.y":"pq","\u0061":"pq"}"#
        ),
        r#"{"a":{"b":["**"],"keep":"pq","gone":null},"l":["pq","**","pq"],"x.y":"**","\u0061":"**"}"#
    );
}

#[test]
fn a_number_masks_as_it_does_in_a_column() {
    let number = &apply(&mask("format_preserving", &numeric()), &["1234567"])[0];
    assert_eq!(
        mask_one(&paths(json!({"id": "format_preserving"})), r#"{"id":1234567}"#),
        format!(r#"{{"id":{number}}}"#)
    );
}

#[test]
fn a_document_of_any_depth_is_masked() {
    let deep = format!(r#"{{"s":{}"canary"{}}}"#, "[".repeat(5000), "]".repeat(5000));
    assert_eq!(mask_one(&paths(json!({"s": "redact"})), &deep), deep.replace("canary", "******"));
}

#[test]
fn a_very_deep_path_is_not_left_unmasked() {
    let deep = format!(r#"{}{{"s":"canary"}}{}"#, r#"{"a":"#.repeat(200), "}".repeat(200));
    assert!(!mask_one(&paths(json!({"**.s": "redact"})), &deep).contains("canary"));
}

#[test]
fn an_unlisted_path_that_looks_personal_fails_whenever_it_is_met() {
    for (document, path) in [
        (r#"{"l": [{"to": "canary@example.org"}]}"#, "`l[*].to`"),
        (r#"{"password": "canary"}"#, "`password`"),
        (r#"{"first name": "Canary"}"#, "first name"),
        (r#"{"by": {"canary@example.org": 1}}"#, "`by.*`"),
    ] {
        let mask = mask(r#"json {"paths": {"s": "redact"}}"#, &ColumnSpec::text());
        assert_eq!(apply(&mask, &[r#"{"due date": "soon", "s": "x"}"#]), [r#"{"due date": "soon", "s": "*"}"#]);
        let error = mask.apply(&column(&[document]), &[]).expect_err(document).to_string();
        assert!(error.contains(path) && !error.to_lowercase().contains("canary"), "{error}");
    }
}

fn people(emails: ArrayRef) -> ArrayRef {
    let map = MapArray::new_from_strings(["a", "b", "c", "d"].into_iter(), &emails, &[0, 1, 2, 3, 4]).unwrap();
    let fields = vec![("to", emails), ("tag", column(&["x"; 4])), ("others", Arc::new(map) as ArrayRef)];
    let structs: ArrayRef = Arc::new(StructArray::try_from(fields).unwrap());
    let item = Field::new_list_field(structs.data_type().clone(), true);
    Arc::new(ListArray::new(item.into(), OffsetBuffer::from_lengths([1, 0, 3]), structs, None))
}

#[test]
fn the_fields_of_structs_and_the_values_of_maps_mask_as_columns_do() {
    let emails = column(&["ana@example.org", "bo@example.org", "", "cy@example.org"]);
    let rule = paths(json!({"[*].to": "email", "others.*": "email"}));
    let expected = people(masked_array("email", &emails));
    let people = people(emails);
    assert_eq!(&masked_array(&rule, &people.slice(1, 2)), &expected.slice(1, 2));
    let structs = |lists: &ArrayRef| lists.as_list::<i32>().value(2);
    assert_eq!(&masked_array(&rule, &structs(&people)), &structs(&expected));

    let column_spec = ColumnSpec::of(people.data_type());
    assert!(refusal(&paths(json!({"too": "email"})), &column_spec).contains("matches no field"));
    let error = mask(r#"json {"paths": {"to": "email"}}"#, &column_spec).apply(&people, &[]).unwrap_err();
    assert!(error.to_string().contains("`others.*`"), "{error}");
}
