//! `init` prints a flow that runs as it stands.

use crate::support::Folder;

/// Saves the flow as `flow.yaml`, runs and verifies it, and returns it.
#[track_caller]
pub fn init_and_run(folder: &Folder, source: &str, target: &str) -> String {
    let flow = folder.veilflow(&["init", source, "--target", target]).exits(0).stdout;
    folder.write("flow.yaml", &flow);
    let outcome = folder.veilflow(&["run", "flow.yaml", "--verify"]);
    assert_eq!(outcome.code, Some(0), "{flow}\n{}\n{}", outcome.stdout, outcome.stderr);
    flow
}

#[test]
fn the_flow_gives_a_reason_for_each_rule_and_holds_no_value() {
    let folder = Folder::with_shop();
    let flow = init_and_run(&folder, "in.db", "sqlite:out.db");
    for line in [
        "customer.name: full_name  # ",
        "customer.email: {policy: email, domain: reserved}  # ",
        "orders.phone: phone  # ",
        "customer.born: {",
    ] {
        assert!(flow.contains(line), "no {line:?} in:\n{flow}");
    }
    assert!(!flow.to_lowercase().contains("canary") && !flow.contains("orders.total"), "{flow}");
    assert!(!folder.holds_text("out.db", "Canary ") && !folder.holds_text("out.db", "@example.org"));
}

#[test]
fn a_source_with_nothing_personal_still_gets_a_flow_that_checks() {
    let folder = Folder::with_database("CREATE TABLE t (id INTEGER)");
    assert!(init_and_run(&folder, "in.db", "out").contains("unlisted: check"));
}

#[test]
fn keys_narrow_columns_and_odd_names_get_rules_that_suit_them() {
    let folder = Folder::with_database(
        r#"CREATE TABLE login (who VARCHAR(20) REFERENCES users (username), ip TEXT NOT NULL);
           CREATE TABLE users (username TEXT PRIMARY KEY, state CHAR(2), ssn INTEGER UNIQUE, gender TEXT, photo BLOB NOT NULL,
                               salary NUMERIC(8,2), prefs JSON, zip INTEGER, dob INTEGER, lat TEXT, bio TEXT UNIQUE);
           CREATE TABLE "a.b ""c"": #${d}*" ("e-mail: {x}, 'y'
" TEXT, "*" TEXT, "true" TEXT);
           CREATE TABLE "Ａ" (email TEXT, "Émail" TEXT, "émail" TEXT);
           INSERT INTO users VALUES ('canary', 'CA', 123456789, 'f', 'canary', 1000,
               '{"a b": {"c.d": "canary@example.org"}, "l": [{"phone": 2015550142}], "by": {"canary@example.org": 1}, "gender": "f"}',
               94103, 19840309, '38.7223', 'mail canary@example.org');
           INSERT INTO login VALUES ('canary', '203.0.113.7');
           INSERT INTO "a.b ""c"": #${d}*" VALUES ('canary@example.org', 'canary@example.org', 'canary@example.org')"#,
    );
    let flow = init_and_run(&folder, "in.db", "sqlite:out.db");
    assert_eq!(folder.select("out.db", "SELECT count(*) FROM login JOIN users ON who = username"), "1");
    for value in ["canary", "2015550142", "203.0.113.7", "38.7223"] {
        assert!(!folder.holds_text("out.db", value), "{value}:\n{flow}");
    }
}

#[test]
fn undeclared_relationships_are_suggested_and_work_once_uncommented() {
    let folder = Folder::with_database(
        "CREATE TABLE companies (id INTEGER PRIMARY KEY); CREATE TABLE staff (staff_id INTEGER PRIMARY KEY);
         CREATE TABLE job (id INTEGER PRIMARY KEY, companyId INTEGER, manager_staff_id INTEGER, other_id INTEGER);
         INSERT INTO companies VALUES (1001); INSERT INTO job VALUES (1, 1001, NULL, 1001)",
    );
    let flow = init_and_run(&folder, "in.db", "out");
    assert!(
        flow.contains("{child: job.manager_staff_id, parent: staff.staff_id}") && !flow.contains("other_id"),
        "{flow}"
    );
    let edited = flow
        .replace("# relationships", "relationships")
        .replace("#   -", "  -")
        .replace("target: out", "target: out.db");
    folder.run(&edited.replace("mask:", "mask:\n  companies.id: format_preserving")).exits(0);
    assert_eq!(
        folder.select("out.db", "SELECT count(*) FROM job JOIN companies c ON c.id = companyId AND c.id <> 1001"),
        "1"
    );
}

#[test]
fn the_flow_for_nested_parquet_names_the_paths() {
    let folder = Folder::new();
    folder.duckdb(
        "COPY (SELECT {'contact': {'c1': 'canary@example.org', 'first_name': 'Canary'}, 'n': 1} AS who,
                      ['canary@example.org'] AS c2, [{'ssn': 123456789}] AS kin) TO 't.parquet'",
    );
    let flow = init_and_run(&folder, "t.parquet", "out");
    assert!(flow.contains("contact.c1: {policy: email") && flow.contains("t.c2: {policy: email"), "{flow}");
    let row = folder.duckdb("FROM 'out/t/*.parquet'");
    assert!(!row.contains("anary") && !row.contains("123456789"), "{row}");
}

#[test]
fn domain_logins_and_enciphered_values_get_rules_and_a_status_is_no_region() {
    let folder = Folder::with_database(
        r"CREATE TABLE shipments (id integer PRIMARY KEY, city text, a integer, b integer, c integer, d integer, state text);
         CREATE TABLE devices (id integer PRIMARY KEY, ki_enc text, desk text);
         WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 60)
         INSERT INTO shipments SELECT id, 'Leeds', 1, 1, 1, 1, substr('NEWERROLD', id % 3 * 3 + 1, 3) FROM n;
         INSERT INTO devices SELECT id, printf('%032x', id * 1234567890123457), 'CORP\kelly' || char(97 + id % 8) FROM shipments",
    );
    let flow = init_and_run(&folder, "in.db", "sqlite:out.db");
    assert!(flow.contains("devices.ki_enc:") && flow.contains("devices.desk:") && !flow.contains("region"), "{flow}");
}

#[test]
fn a_slug_that_repeats_a_masked_value_gets_no_spaces() {
    let folder = Folder::with_database(
        "CREATE TABLE users (id integer PRIMARY KEY, street text, slug text);
         INSERT INTO users VALUES (1, 'Kirkgate', 'kirkgate'), (2, 'Briggate', 'briggate'), (3, 'Swinegate', 'swinegate'),
                                  (4, 'Eastgate', 'eastgate')",
    );
    let flow = init_and_run(&folder, "in.db", "sqlite:out.db");
    assert!(flow.contains("users.slug: format_preserving") && flow.contains("repeats values of street"), "{flow}");
}

#[test]
fn secrets_that_are_keys_and_traits_under_short_names_get_rules() {
    let folder = Folder::with_database(
        "CREATE TABLE users (id integer PRIMARY KEY, email text, ctzn_cd text, status_cd text);
         CREATE TABLE authtoken_token (key text PRIMARY KEY, user_id integer REFERENCES users);
         CREATE TABLE sysctl (ckey text PRIMARY KEY, cval text);
         WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 60)
         INSERT INTO users SELECT id, 'u' || id || '@example.org', substr('USMXDE', id % 3 * 2 + 1, 2), substr('AI', id % 2 + 1, 1) FROM n;
         INSERT INTO authtoken_token SELECT printf('%016x%016x', id * 1234567890123457, id * 9876543210987), id FROM users;
         INSERT INTO sysctl VALUES ('smtp_password', 'canary'), ('theme', 'dark'), ('page_size', '20')",
    );
    let flow = init_and_run(&folder, "in.db", "sqlite:out.db");
    assert!(
        flow.contains("authtoken_token.key:") && flow.contains("users.ctzn_cd:") && !flow.contains("status_cd"),
        "{flow}"
    );
    assert!(!folder.holds_text("out.db", "canary") && folder.holds_text("out.db", "dark"), "{flow}");
}

#[cfg(feature = "odbc")]
#[test]
fn a_connection_string_with_a_secret_is_drafted_as_a_variable() {
    let folder = Folder::new();
    folder.write("t.csv", "id\n1\n");
    let draft = folder.veilflow(&["init", "t.csv", "--target", "odbc:DSN=shop;Uid=me;Pwd=canary"]).exits(0);
    assert!(draft.hides("canary").stdout.contains("${TARGET_URL}"));
}

/// Eight invented people, whose last names are in none of the word lists.
const USERS: &str = "CREATE TABLE users (id integer PRIMARY KEY, full_name text, username text, email text);
    WITH names (first, last) AS (VALUES ('Quillon', 'Zabrowek'), ('Ysolde', 'Threlkin'), ('Ottokar', 'Vexhall'),
        ('Brisca', 'Nuvolan'), ('Thessaly', 'Ormquist'), ('Corvin', 'Pellastre'), ('Marisel', 'Drovnik'), ('Ulvard', 'Kestrane'))
    INSERT INTO users (full_name, username, email)
    SELECT first || ' ' || last, lower(substr(first, 1, 1) || last), lower(last) || '@example.org' FROM names;";

#[test]
fn answers_to_sensitive_questions_are_masked_and_stay_with_their_questions() {
    let folder = Folder::with_database(&format!(
        "{USERS} CREATE TABLE questions (id integer PRIMARY KEY, label text);
         INSERT INTO questions VALUES (1, 'HIV status'), (2, 'Are you pregnant?');
         CREATE TABLE answers (id integer PRIMARY KEY, user_id int REFERENCES users, question_id int REFERENCES questions,
                               value text NOT NULL);
         INSERT INTO answers (user_id, question_id, value)
         SELECT u.id, q.id, iif(q.id = 1, iif(u.id % 3, 'negative', 'positive'), iif(u.id % 3, 'no', 'yes')) FROM users u, questions q"
    ));
    init_and_run(&folder, "in.db", "out.db");
    let keys = "SELECT id, user_id, question_id FROM answers ORDER BY id";
    assert_eq!(folder.select("out.db", keys), folder.select("in.db", keys));
    assert_eq!(folder.select("out.db", "SELECT count(DISTINCT length(value)) <= 1 FROM answers"), "1");
    assert!(!folder.holds_text("out.db", "positive"));
}

#[test]
fn names_and_logins_in_keys_settings_and_host_names_reach_neither_the_draft_nor_the_copy() {
    let folder = Folder::with_database(&format!(
        "{USERS} CREATE TABLE cache (key text PRIMARY KEY, value text);
         INSERT INTO cache SELECT 'user:' || username, json_object('email', email) FROM users;
         CREATE TABLE customers (id integer PRIMARY KEY, profile json);
         INSERT INTO customers SELECT id, json_object('emergency', json_object(full_name, '+1415867530' || id),
                                                      'home', json_array(round(48.85661 + id * 0.013, 5))) FROM users;
         CREATE TABLE settings (key text PRIMARY KEY, value text);
         INSERT INTO settings VALUES ('site_name', 'Helpdesk'), ('dpo', 'Leovanne Zabrisk');
         CREATE TABLE devices (id integer PRIMARY KEY, hostname text);
         INSERT INTO devices (hostname) VALUES ('Eleanors-Laptop.local'), ('Margarets-Laptop.local'), ('Davids-Phone')"
    ));
    let flow = init_and_run(&folder, "in.db", "out.db").to_lowercase();
    for text in ["Zabrowek", "qzabrowek", "Zabrisk", "Eleanors", "48.86961"] {
        assert!(!flow.contains(&text.to_lowercase()) && !folder.holds_text("out.db", text), "{text} in\n{flow}");
    }
    assert!(folder.holds_text("out.db", "Helpdesk"));
}

#[test]
fn the_draft_keeps_dates_in_documents_valid_and_obeys_globs_and_checks_on_flags() {
    let folder = Folder::with_database(&format!(
        "{USERS} CREATE TABLE orders (id integer PRIMARY KEY, user_id int REFERENCES users, doc json);
         INSERT INTO orders SELECT id, id, json_object('card_exp', '2026-0' || id || '-01') FROM users;
         CREATE TABLE patients (id integer PRIMARY KEY, mrn text CHECK (mrn GLOB 'MRN-[0-9]*'), sex text, pregnant boolean,
                                CHECK (NOT pregnant OR sex = 'F'));
         INSERT INTO patients (mrn, sex, pregnant)
         SELECT 'MRN-' || (481516 + 7919 * (8 * a.id + b.id)), iif(a.id % 2, 'M', 'F'), a.id % 4 = 0 FROM users a, users b"
    ));
    init_and_run(&folder, "in.db", "out.db");
    assert_eq!(folder.select("out.db", "SELECT count(date(doc ->> 'card_exp')) FROM orders"), "8");
}

#[test]
fn a_childs_birth_date_under_a_cryptic_key_is_masked() {
    let folder = Folder::with_database(
        r#"CREATE TABLE customers (id integer PRIMARY KEY, profile json);
           INSERT INTO customers VALUES (1, '{"kids": [{"n": "Leopoldine", "b": "2015-04-04"}]}')"#,
    );
    init_and_run(&folder, "in.db", "out.db");
    assert!(!folder.holds_text("out.db", "2015-04-04"));
}

mod mariadb {
    use super::*;
    use crate::systems::mysql_family::Database;

    #[test]
    fn the_draft_obeys_a_check_in_a_columns_definition() {
        const SERVER: &str = "VEILFLOW_TEST_MARIADB";
        let source = Database::new(
            SERVER,
            "CREATE TABLE members (id int PRIMARY KEY, member_no varchar(12) CHECK (member_no REGEXP '^MB-[0-9]{6}$'));
             INSERT INTO members SELECT seq, concat('MB-', 481516 + seq * 7919) FROM seq_1_to_8",
        );
        let target = Database::new(SERVER, "");
        init_and_run(&Folder::new(), &source.url(), &target.url());
        let numbers = "SELECT member_no FROM members ORDER BY id";
        assert_ne!(target.sql(numbers), source.sql(numbers));
    }
}
