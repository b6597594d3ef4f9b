//! `init` on a server.

use crate::init::init_and_run;
use crate::postgres::{Database, create_role};
use crate::support::{Folder, Outcome};

#[test]
fn a_password_becomes_a_variable_and_what_may_not_be_read_is_left_out() {
    create_role("init_reader", "PASSWORD 'canary/1'");
    let source = Database::with(
        "CREATE TABLE t (id int, email text, hidden text); CREATE TABLE closed (id int);
         INSERT INTO t VALUES (1, 'a@example.org'); GRANT SELECT (id, email) ON t TO init_reader",
    );
    let folder = Folder::new();
    for url in [source.url_as("init_reader:canary%2F1"), source.url_as("init_reader") + "?password=canary%2F1"] {
        let flow = folder.veilflow(&["init", &url]).exits(0).hides("canary").stdout;
        folder.write("flow.yaml", &flow);
        let output = folder.command(&["plan", "flow.yaml"]).env("SOURCE_PASSWORD", "canary%2F1").output().unwrap();
        Outcome::from(output).exits(0).hides("canary");
    }
}

#[test]
fn the_flow_for_the_servers_own_types_runs_as_it_stands() {
    let source = Database::with(
        r#"CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE TYPE gender AS ENUM ('f', 'm'); CREATE TYPE home AS (street text, n int);
           CREATE TABLE person (
               email citext PRIMARY KEY, gender gender NOT NULL, last_ip inet NOT NULL, token uuid UNIQUE, home home,
               shout text GENERATED ALWAYS AS (upper(email)) STORED, words tsvector NOT NULL, extra hstore NOT NULL,
               page xml NOT NULL, place point NOT NULL, phones text[], doc jsonb NOT NULL, born date, key bytea NOT NULL UNIQUE);
           CREATE TABLE vip (nickname text) INHERITS (person);
           CREATE SCHEMA other; CREATE TABLE other.person (owner citext REFERENCES person, email text);
           INSERT INTO person VALUES ('canary@example.org', 'f', '10.0.0.1', md5('')::uuid, ('1 Canary Way', 1), DEFAULT, 'canary',
               'a => canary', '<a>canary</a>', '(1, 2)', '{2015550142}', '{"l": [{"c1": "canary@example.org"}]}', 'infinity', 'canary');
           INSERT INTO vip (email, gender, last_ip, words, extra, page, place, doc, key, nickname)
           SELECT email, gender, last_ip, words, extra, page, place, '{"surname": "Canary"}', key, 'canary' FROM person;
           INSERT INTO other.person VALUES ('CANARY@example.org', 'canary@example.org')"#,
    );
    let target = Database::new();
    let flow = init_and_run(&Folder::new(), &source.url(), &target.url());
    let rows = target.sql("SELECT * FROM public.person, vip, other.person");
    assert!(
        !rows.is_empty() && !rows.to_lowercase().contains("canary") && !rows.contains("2015550142"),
        "{flow}\n{rows}"
    );
}
