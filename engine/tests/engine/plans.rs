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

async fn explain(flow: Value) -> Vec<String> {
    let plans = plan(on_people(flow)).await.unwrap().explain().unwrap();
    plans.iter().flat_map(|plan| plan.lines()).map(String::from).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_copy_calls_no_function_and_has_a_partition_for_each_chunk() {
    let expected = [
        "Write: person partitions=2",
        "  Projection: person.id, person.email, person.plan",
        "    TableScan: person projection=[id, email, plan]",
    ];
    assert_eq!(explain(json!({})).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_is_a_function_and_unlisted_text_is_screened() {
    let expected = [
        "Write: person partitions=2",
        "  Projection: person.id, mask_email(person.email) AS email, check_unlisted(person.plan) AS plan",
        "    TableScan: person projection=[id, email, plan]",
    ];
    assert_eq!(explain(json!({"mask": {"person.email": "email"}})).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_excluded_column_is_never_read() {
    let expected = [
        "Write: person partitions=2",
        "  Projection: person.id, person.plan",
        "    TableScan: person projection=[id, plan]",
    ];
    assert_eq!(explain(json!({"access": {"exclude": ["person.email"]}})).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn conditions_choose_among_a_columns_rules() {
    let rules = json!([{"policy": "keep", "when": "plan = 'test'"}, "email"]);
    let plan = explain(json!({"mask": {"person.email": rules, "person.plan": "keep"}})).await;
    let expected = "CASE WHEN [plan = Utf8(\"test\")](person.plan) THEN person.email ELSE mask_email(person.email) END";
    assert_eq!(plan[1], format!("  Projection: person.id, {expected} AS email, person.plan"));
}

#[tokio::test(flavor = "multi_thread")]
async fn all_the_faults_of_a_flow_are_found_at_once() {
    let flow = json!({"mask": {"person.email": "email", "person.emial": "email", "person.id": "first_name"}});
    let expected =
        ["`person.emial` matches no column in the source", "person.id (int64): `first_name` masks only text columns"];
    assert_eq!(refusals(on_people(flow)).await, expected);
}
