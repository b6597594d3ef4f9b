//! The DataFusion plan that a flow is lowered to, as text.

use serde_json::{Value, json};

use crate::memory::Database;
use crate::{plan, refusals};

/// Completes a flow with a source that has the table `person`, and a target.
fn on_people(mut flow: Value) -> Value {
    Database::at("memory:people").with_people("person", &[1, 2]);
    flow["source"] = json!("memory:people");
    flow["target"] = json!("memory:unwritten");
    flow
}

async fn explain(flow: Value) -> String {
    plan(on_people(flow)).await.unwrap().explain().unwrap().join("\n")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_copy_is_a_scan_and_a_write() {
    assert_eq!(explain(json!({})).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_is_a_function_in_the_projection() {
    assert_eq!(explain(json!({"mask": {"person.email": "email"}})).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_excluded_column_is_never_read() {
    assert_eq!(explain(json!({"access": {"exclude": ["person.email"]}})).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_is_evaluated_beside_its_mask() {
    let rule = json!({"policy": "email", "when": "plan = 'free'"});
    assert_eq!(explain(json!({"mask": {"person.email": rule}})).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn all_the_faults_of_a_flow_are_found_at_once() {
    let flow = json!({"mask": {"person.email": "email", "person.emial": "email", "person.id": "first_name"}});
    assert_eq!(refusals(on_people(flow)).await, [""]);
}
