//! What needs no server.

use std::net::TcpListener;

use crate::support::Folder;

#[test]
fn a_server_that_hangs_up_is_named_without_the_password() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let folder = Folder::new();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    for (scheme, options) in [
        ("mysql", ""),
        ("sqlserver", ""),
        ("oracle", ""),
        ("cassandra", ""),
        ("hive", ""),
        ("mongodb", "?serverSelectionTimeoutMS=300"),
    ] {
        let url = format!("{scheme}://user:canary@{address}/shop{options}");
        folder.run(&format!("source: {url}\ntarget: out")).exits(2).says("cannot connect to").hides("canary");
    }
}

#[test]
fn a_url_that_is_not_well_formed_is_not_repeated() {
    let folder = Folder::new();
    for url in [
        "mysql://user:can/ary@host/shop",
        "mysql://user:12/canary@host/shop",
        "sqlserver://user:can#ary@host/shop",
        "mongodb://user:can/ary@host/shop",
        "s3://key:canary@bucket/x",
    ] {
        folder.run(&format!("source: '{url}'\ntarget: out")).exits(2).says("the URL").hides("ary");
    }
}

#[cfg(not(feature = "odbc"))]
#[test]
fn a_connector_that_is_left_out_names_its_feature() {
    Folder::new().run("source: odbc:DSN=shop\ntarget: out").exits(2).says("--features odbc");
}
