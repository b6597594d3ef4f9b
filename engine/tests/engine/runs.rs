//! A connector from outside the workspace's connectors takes part in everything that a run does.

use std::sync::Arc;

use serde_json::json;
use veilflow_engine::{CancellationToken, Job, NoProgress, Report, RunError};

use crate::memory::Database;
use crate::{plan, refusals};

async fn run(job: &mut Job) -> Result<Report, RunError> {
    job.run(Arc::new(NoProgress), &CancellationToken::new()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registered_connector_is_copied_masked_and_verified() {
    let source = Database::at("memory:shop").with_people("person", &[1, 2, 3]);
    let flow = json!({"source": "memory:shop", "mask": {"person.email": "email"}, "target": "memory:shop-copy"});
    let mut job = plan(flow).await.unwrap();
    job.scan_for_leaks(&CancellationToken::new()).await.unwrap();
    assert_eq!(run(&mut job).await.unwrap().rows, Some(3));
    assert!(job.verify(&CancellationToken::new()).await.unwrap().passed);

    let copy = Database::at("memory:shop-copy");
    assert_eq!(copy.values("person", "id"), ["1", "2", "3"]);
    let real_emails = source.values("person", "email");
    assert!(copy.values("person", "email").iter().all(|email| email.contains('@') && !real_emails.contains(email)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subset_works_on_a_connector_that_runs_no_sql() {
    Database::at("memory:club").with_people("person", &[1, 2, 3, 4]);
    let access = json!({"start": {"person": {"where": "id > 2"}}});
    let mut job = plan(json!({"source": "memory:club", "access": access, "target": "memory:club-copy"})).await.unwrap();
    run(&mut job).await.unwrap();
    assert_eq!(Database::at("memory:club-copy").values("person", "id"), ["3", "4"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_option_that_a_connector_declares_is_a_key_of_the_flow() {
    Database::at("memory:firm").with_people("client", &[1]).with_people("staff", &[2]);
    let source = json!({"url": "memory:firm", "hide": ["staff"]});
    run(&mut plan(json!({"source": source, "target": "memory:firm-copy"})).await.unwrap()).await.unwrap();
    assert_eq!(Database::at("memory:firm-copy").table_names(), ["client"]);

    let folder = tempfile::tempdir().unwrap();
    let source = json!({"url": folder.path(), "hide": ["staff"]});
    let refusals = refusals(json!({"source": source, "target": "memory:firm-copy"})).await;
    assert!(refusals.contains(&"`hide` is for Memory".into()), "{refusals:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shared_load_protocol_refuses_to_overwrite_rows_unless_the_mode_says_so() {
    Database::at("memory:school").with_people("person", &[1]);
    let copy = Database::at("memory:school-copy").with_people("person", &[9]);
    let flow = |mode| json!({"source": "memory:school", "target": {"url": "memory:school-copy", "mode": mode}});
    assert_eq!(refusals(flow("create")).await.len(), 1);
    assert_eq!(copy.values("person", "id"), ["9"]);
    run(&mut plan(flow("replace")).await.unwrap()).await.unwrap();
    assert_eq!(copy.values("person", "id"), ["1"]);
}
