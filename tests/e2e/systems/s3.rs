//! MinIO, as S3 and as a stand-in for Google Cloud Storage.

use crate::conformance::Venue;
use crate::loads::{NEW, OLD};
use crate::support::{unique_name, variable};

fn venue() -> Venue {
    Venue::at(format!("s3://test/{}", unique_name()))
        .with_variable("AWS_ENDPOINT_URL", variable("VEILFLOW_TEST_S3"))
        .with_variable("AWS_ACCESS_KEY_ID", "testkey")
        .with_variable("AWS_SECRET_ACCESS_KEY", "testsecret")
}

crate::conformance::suite!(conformance, venue());
crate::conformance::suite!(delta, venue().with(|venue| venue.options = ", format: delta"), types modes);
crate::conformance::suite!(
    google,
    Venue::at(format!("gs://open/{}", unique_name())).with_variable(
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        format!(r#"{{"gcs_base_url": "{}", "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""}}"#, variable("VEILFLOW_TEST_S3"))
    ).with_variable("GOOGLE_ALLOW_HTTP", "true"),
    types large_values
);

/// Runs a script that has pyarrow's view of the store as `store`, and the venue's folder as `root`.
#[track_caller]
fn python(venue: &Venue, script: &str) -> String {
    venue.folder.python(&format!(
        "import os\nos.environ['AWS_EC2_METADATA_DISABLED'] = 'true'\nimport pyarrow.fs as fs, pyarrow.parquet as pq\n\
         store = fs.S3FileSystem(access_key='testkey', secret_key='testsecret', region='us-east-1', endpoint_override={:?})\nroot = {:?}\n{script}",
        variable("VEILFLOW_TEST_S3"),
        &venue.url["s3://".len()..]
    ))
}

#[test]
fn a_second_run_is_refused_and_what_a_killed_one_left_is_cleared() {
    let venue = venue();
    let flow = |database: &str, url: &str| format!("source: {database}\ntarget: {{url: '{url}', mode: replace}}");
    venue.folder.execute("old.db", OLD);
    venue.folder.execute("new.db", NEW);
    venue.folder.run(&flow("old.db", &venue.url)).exits(0);
    let paused = venue.folder.pause_at("moving", &flow("new.db", &venue.url), &[]);
    venue.folder.run(&flow("new.db", &venue.url)).exits(2).says("another run is writing");
    drop(paused);
    venue.folder.run(&flow("new.db", &venue.url)).exits(0);
    let found = "print(sum(own.is_file for own in store.get_file_info(fs.FileSelector(root, recursive=True))), pq.read_table(root + '/t', filesystem=store).to_pydict())";
    assert_eq!(python(&venue, found), "2 {'id': [2, 3], 'v': ['new', 'new']}");
}

#[test]
fn a_file_of_many_parts_goes_up_and_comes_down() {
    let venue = venue();
    let lines: String = (0..300_000).map(|row| format!("{row},{:060}\n", row * 7)).collect();
    venue.folder.write("t.csv", format!("id,code\n{lines}"));
    venue.folder.copy("t.csv", &format!("{}/t.csv", venue.url), "");
    venue.folder.copy(&format!("{}/t.csv", venue.url), "back.csv", "");
    assert!(venue.folder.bytes("back.csv") == venue.folder.bytes("t.csv"));
}

#[test]
fn a_profile_gives_the_keys_and_wrong_ones_are_not_shown() {
    let folder = crate::support::Folder::with_database(OLD);
    let home = folder.path("");
    let (folder, url) = (
        folder.with_variable("HOME", home.display().to_string()).with_variable("AWS_PROFILE", "lake"),
        format!("s3://test/{}", unique_name()),
    );
    std::fs::create_dir(folder.path(".aws")).unwrap();
    folder.write(
        ".aws/config",
        format!("[profile lake]\nregion = us-east-1\nendpoint_url = {}\n", variable("VEILFLOW_TEST_S3")),
    );
    folder.write(".aws/credentials", "[lake]\naws_access_key_id = testkey\naws_secret_access_key = canary\n");
    folder.run(&format!("source: in.db\ntarget: {url}")).exits(2).says("credentials").hides("canary");
    folder.write(".aws/credentials", "[lake]\naws_access_key_id = testkey\naws_secret_access_key = testsecret\n");
    folder.copy("in.db", &url, "");
}
