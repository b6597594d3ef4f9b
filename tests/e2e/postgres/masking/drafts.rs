//! What a draft that nobody edits leaves in the copy, and what it keeps working.

use crate::init::init_and_run;
use crate::postgres::Database;
use crate::support::Folder;

#[track_caller]
fn drafted(sql: &str) -> (Database, Database) {
    let source = Database::with(sql);
    let target = Database::new();
    init_and_run(&Folder::new(), &source.url(), &target.url());
    (source, target)
}

/// Neither the rows nor the definitions have any of `values`.
#[track_caller]
fn lacks(target: &Database, values: &[&str]) {
    let dump = std::process::Command::new("pg_dump").arg(target.url()).output().unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap().to_lowercase();
    assert!(dump.contains("\ncopy "), "{dump}");
    for value in values {
        assert!(!dump.contains(&value.to_lowercase()), "{value} is in\n{dump}");
    }
}

#[test]
fn what_belongs_to_people_is_masked_in_every_type() {
    let (source, target) = drafted(
        "CREATE TYPE spot AS (l1 text, l2 text);
         CREATE TABLE staff (id int PRIMARY KEY, status text, salary numeric(9, 2), ni float8, phones text[][], home spot);
         CREATE TABLE x9 (staff_id int REFERENCES staff, line1 text, hired date, remark text);
         INSERT INTO staff SELECT n, 'active', 73451.17 + n, 219099999 + 7919 * n, '{{07700900123}}', ('Canary House', 'Kestrel Row')::spot
         FROM generate_series(1, 40) n;
         INSERT INTO x9 SELECT n, 'Wrenfield ' || n, '2020-01-01', 'Ask Chidi' FROM generate_series(1, 40) n",
    );
    lacks(&target, &["73452.17", "219107918", "07700900123", "Canary", "Kestrel", "Wrenfield", "Chidi"]);
    source.agrees_with(&target, "SELECT id, status, hired FROM staff JOIN x9 ON id = staff_id ORDER BY id");
}

#[test]
fn a_login_masks_alike_wherever_it_stands_and_leaves_longer_text() {
    let (_, target) = drafted(
        "CREATE TABLE users AS SELECT n id, 'canary' || n || 'x' AS login FROM generate_series(1, 40) n;
         CREATE TABLE pages AS SELECT id, login::varchar(20) AS stamp, '/drafts/' || login || '/1' AS path FROM users",
    );
    lacks(&target, &["canary"]);
    assert_eq!(target.sql("SELECT count(*) FROM users JOIN pages USING (id) WHERE login = stamp"), "40");
}

#[test]
fn a_table_of_keys_and_values_is_masked_by_key() {
    let (source, target) = drafted(
        r#"CREATE TABLE settings (name text PRIMARY KEY, value text);
           INSERT INTO settings VALUES ('theme', 'twenty-one'), ('admin_email', 'canary@example.org'), ('per_page', '25'),
               ('smtp', 'a:2:{s:4:"port";i:25;s:8:"password";s:9:"Canary77!";}')"#,
    );
    lacks(&target, &["canary"]);
    source.agrees_with(&target, "SELECT * FROM settings WHERE name IN ('theme', 'per_page') ORDER BY 1");
    let is_whole = r#"SELECT substring(value FROM 'password";s:(\d+):')::int = length(substring(value FROM 'password";s:\d+:"(.*)";}$'))
                      FROM settings WHERE value LIKE 'a:2:{s:4:"port";i:25;%'"#;
    assert_eq!(target.sql(is_whole), "t");
}

#[test]
fn documents_stay_well_formed_and_lose_keys_that_are_data() {
    let (_, target) = drafted(
        r#"CREATE EXTENSION hstore; CREATE TABLE customers (extra hstore, card xml, shares jsonb, hl7 text);
           INSERT INTO customers VALUES ('surname => Canary, plan => gold', '<c plan="gold"><surname>Canary &amp; Co</surname></c>',
               '{"canary@example.org": "read"}', 'PID|1||4711||CANARY^CHIDI||19840309|M')"#,
    );
    lacks(&target, &["canary"]);
    assert_eq!(target.sql("SELECT extra -> 'plan', xpath('/c/@plan', card) FROM customers"), "gold|{gold}");
}

#[test]
fn a_person_stays_one_person_who_cannot_be_mailed() {
    let (_, target) = drafted(
        "CREATE TABLE people (first_name text, last_name text, full_name text, email varchar(40) UNIQUE, born date, died date,
             born_text text, CHECK (born < died));
         INSERT INTO people SELECT f, l, f || ' ' || l, lower(f || '.' || l) || n || '@example.org', d, d + 1, to_char(d, 'DD.MM.YYYY')
         FROM generate_series(1, 200) n, LATERAL (SELECT (ARRAY['Ruth', 'Oscar'])[1 + n % 2] f, 'van der Meer' l, date '1950-01-01' + 40 * n d) p",
    );
    let agree =
        "SELECT count(*) FROM people WHERE full_name = first_name || ' ' || last_name AND email LIKE '%.example'
                 AND email LIKE lower(first_name) || '%' AND to_date(born_text, 'DD.MM.YYYY') = born";
    assert_eq!(target.sql(agree), "200");
}

#[test]
fn the_draft_obeys_checks_and_domains() {
    let (_, target) = drafted(
        r"CREATE DOMAIN zip AS text CHECK (VALUE ~ '^\d{5}$');
          CREATE TABLE customers (zip zip, token text CHECK (length(token) = 12), notes varchar(9));
          INSERT INTO customers SELECT (10000 + 37 * n)::text, 'Canary' || 100000 + n, 'Canary' FROM generate_series(1, 50) n",
    );
    lacks(&target, &["canary"]);
}

#[test]
fn a_trait_is_given_away_neither_by_its_key_nor_by_its_nulls() {
    let (source, target) = drafted(
        "CREATE TABLE religions (id int PRIMARY KEY, name text); INSERT INTO religions VALUES (1, 'Hindu'), (2, 'Sikh');
         CREATE TABLE patients (id int PRIMARY KEY, religion_id int REFERENCES religions, diagnosis text);
         INSERT INTO patients SELECT n, 1 + (n > 200)::int, CASE WHEN n <= 200 THEN 'E11.9' END FROM generate_series(1, 400) n",
    );
    source.has_same_rows(&target, "religions");
    for unmoved in ["religion_id = 1", "diagnosis IS NOT NULL"] {
        let count = target.sql(&format!("SELECT count(*) FROM patients WHERE id <= 200 AND {unmoved}"));
        assert!((60..140).contains(&count.parse().unwrap()), "{unmoved}: {count}");
    }
}

#[test]
fn the_order_of_rows_does_not_give_a_masked_serial_back() {
    let source = Database::with("CREATE TABLE t AS SELECT n, n AS place FROM generate_series(100001, 100500) n");
    let target = super::masked(&source, "t.n: format_preserving");
    let unmoved = target
        .sql("SELECT count(*) FROM (SELECT place, row_number() OVER () FROM t) r WHERE place - 100000 = row_number");
    assert!(unmoved.parse::<u32>().unwrap() < 20, "{unmoved}");
}

#[test]
fn masked_values_stay_out_of_definitions_and_other_values_there_are_named() {
    let source = Database::with(
        "CREATE TYPE who AS ENUM ('canary1@example.org');
         CREATE TABLE t (email text, owner who, n bigint GENERATED BY DEFAULT AS IDENTITY (START 48219370)) PARTITION BY LIST (email);
         CREATE TABLE a PARTITION OF t FOR VALUES IN ('canary2@example.org');
         INSERT INTO t VALUES ('canary2@example.org', 'canary1@example.org'); COMMENT ON TABLE t IS 'Ask kestrel@example.org'",
    );
    let target = Database::new();
    let rules = "t.email: email, t.owner: email, t.n: format_preserving";
    super::run(&Folder::new(), &source, &target.url(), rules, "")
        .exits(0)
        .says("is copied as it is written")
        .hides("kestrel");
    lacks(&target, &["canary", "48219370"]);
}

#[test]
fn errors_of_filters_and_sql_rules_hold_no_values() {
    let source = Database::with("CREATE TABLE t AS SELECT 'canary' AS code");
    for (rules, rest) in [
        ("t.code: {policy: sql, expression: 'cast(cast(code AS int) AS text)'}", ""),
        ("t.code: hash", "access: {filter: {t: 'code::int > 0'}}"),
    ] {
        let failed = super::run(&Folder::new(), &source, "out", rules, rest).hides("canary").hides("unknown");
        assert!(failed.stderr.contains("error"), "{}", failed.stderr);
    }
}

#[test]
fn settings_go_by_their_names_and_not_by_their_ids() {
    let (source, target) = drafted(
        "CREATE TABLE settings (setting_id serial PRIMARY KEY, setting_name text, setting_value text);
         INSERT INTO settings (setting_name, setting_value)
         VALUES ('theme', 'dark'), ('smtp_password', 'canary2canary2'), ('dpo', 'Ruth Canaryson'), ('emergency', '07700 900123')",
    );
    lacks(&target, &["canary", "900123"]);
    source.agrees_with(&target, "SELECT * FROM settings WHERE setting_id = 1");
}

#[test]
fn personal_keys_are_masked_and_still_join() {
    let (source, target) = drafted(
        "CREATE TABLE citizens (id bigint PRIMARY KEY, last_name text, dob date NOT NULL, birth_day int, UNIQUE (id, dob));
         CREATE TABLE visits (who bigint, day date, FOREIGN KEY (who, day) REFERENCES citizens (id, dob));
         CREATE TABLE subscribers (msisdn bigint PRIMARY KEY); CREATE TABLE calls (a bigint);
         INSERT INTO citizens SELECT 195007311037 + 950037 * n, 'Lee', date '1950-01-01' + 99 * n, 1 + n % 28 FROM generate_series(1, 60) n;
         INSERT INTO visits SELECT id, dob FROM citizens;
         INSERT INTO subscribers SELECT 447400123456 + 7919 * n FROM generate_series(1, 60) n; INSERT INTO calls TABLE subscribers",
    );
    lacks(&target, &["195008261074", "447400131375"]);
    source.agrees_with(&target, "SELECT count(*), count(dob), min(birth_day), max(birth_day) FROM citizens");
    source.agrees_with(&target, "SELECT count(*) FROM calls JOIN subscribers ON a = msisdn");
}

#[test]
fn things_that_are_about_a_customer_or_bear_their_surnames_are_masked() {
    let (_, target) = drafted(
        "CREATE TABLE customers AS SELECT n id, 'Canary' || chr(97 + n % 26) || 'son' last_name FROM generate_series(1, 60) n;
         CREATE TABLE projects AS SELECT id, id customer_id, 'needs a kestrel ramp by the ' || id || 'th' description FROM customers;
         CREATE TABLE products AS SELECT id, '/home/t' || lower(last_name) || '/a.pdf' path FROM customers",
    );
    lacks(&target, &["canary", "kestrel"]);
}

#[test]
fn what_refers_to_a_user_by_type_and_id_is_theirs_and_migrations_are_nobodys() {
    let (source, target) = drafted(
        "CREATE TABLE versions AS SELECT 'User' item_type, n item_id, E'---\nname: Zed Canary' || chr(97 + n % 26) || E'\n' AS object
             FROM generate_series(1, 40) n;
         CREATE TABLE flyway_schema_history AS SELECT n installed_rank, 'V' || n || '__add_kestrels.sql' script, 'flyway' installed_by FROM generate_series(1, 70) n",
    );
    lacks(&target, &["canary"]);
    source.has_same_rows(&target, "flyway_schema_history");
}

#[test]
fn shuffles_do_not_break_a_check_of_two_columns() {
    let (source, target) = drafted(
        "CREATE TABLE patients (gender text, diagnosis text, CHECK (gender = 'f' OR diagnosis <> 'O09.9'));
         INSERT INTO patients SELECT (ARRAY['f', 'm', 'm'])[1 + n % 3], (ARRAY['O09.9', 'E11.9', 'I10.0'])[1 + n % 3] FROM generate_series(1, 90) n",
    );
    source.agrees_with(&target, "SELECT count(*) FROM patients");
}

/// Sixty people, for the tests below.
const PATIENTS: &str = "CREATE TABLE patients (id int PRIMARY KEY, first_name text, last_name text);
    INSERT INTO patients SELECT n, (ARRAY['Mary', 'James', 'Linda'])[1 + n % 3], (ARRAY['Miller', 'Wilson', 'Harris', 'Lewis'])[1 + n % 4]
    FROM generate_series(1, 60) n";

#[test]
fn a_trait_shows_through_no_join_no_date_and_no_length() {
    let (source, target) = drafted(&format!(
        r#"{PATIENTS}; ALTER TABLE patients ADD hiv_test_date date, ADD health jsonb;
           UPDATE patients SET hiv_test_date = CASE WHEN id % 4 = 0 THEN date '2024-01-01' + id END,
               health = CASE WHEN id % 4 = 0 THEN '{{"conditions": ["diabetes", "asthma"]}}' ELSE '{{"conditions": []}}' END::jsonb;
           CREATE TABLE icd10 (code text PRIMARY KEY, title text);
           INSERT INTO icd10 VALUES ('B20', 'HIV disease'), ('E11', 'Type 2 diabetes'), ('J10', 'Influenza');
           CREATE TABLE patient_diagnoses (patient_id int REFERENCES patients, code text REFERENCES icd10, PRIMARY KEY (patient_id, code));
           INSERT INTO patient_diagnoses SELECT id, (ARRAY['B20', 'E11', 'J10'])[1 + id % 3] FROM patients"#
    ));
    source.has_same_rows(&target, "icd10");
    for who in [
        "SELECT id FROM patients WHERE hiv_test_date IS NOT NULL ORDER BY id",
        "SELECT patient_id FROM patient_diagnoses JOIN icd10 USING (code) WHERE title = 'HIV disease' ORDER BY 1",
    ] {
        assert_ne!(source.sql(who), target.sql(who));
    }
    assert_eq!(target.sql("SELECT count(DISTINCT health) FROM patients"), "1");
}

#[test]
fn a_value_is_judged_by_its_key_in_pairs_in_numbers_and_in_answers() {
    let (source, target) = drafted(&format!(
        r#"{PATIENTS}; CREATE TABLE orders AS SELECT id, id patient_id, jsonb_build_array(
               '{{"key": "color", "value": "red"}}'::jsonb, jsonb_build_object('attribute', 'religion', 'value', 'Quaker'),
               jsonb_build_object('name', 'email', 'value', 'canary' || id || '@example.org')) attrs FROM patients;
           CREATE TABLE audit AS SELECT id, id patient_id, 'salary' field, 73451 + 137.0 * id AS old_value_float FROM patients;
           CREATE TABLE custom_fields (id int PRIMARY KEY, name text); INSERT INTO custom_fields VALUES (1, 'Priority'), (2, 'Religion');
           CREATE TABLE custom_values (id int, patient_id int REFERENCES patients, custom_field_id int REFERENCES custom_fields, value text);
           INSERT INTO custom_values SELECT id, id, 1 + id % 2, (ARRAY['High', 'yes'])[1 + id % 2] FROM patients"#
    ));
    lacks(&target, &["Quaker", "canary", "73588.0"]);
    source.agrees_with(&target, "SELECT attrs -> 0 FROM orders");
    assert_eq!(target.sql("SELECT DISTINCT value FROM custom_values WHERE value <> ''"), "High");
}

#[test]
fn names_are_found_in_enums_and_in_the_sentences_of_things_and_not_in_their_names() {
    let (source, target) = drafted(&format!(
        r#"{PATIENTS}; CREATE TYPE rep AS ENUM ('Zebulon Quackenbush', 'Ifeoma Oyelaran');
           ALTER TABLE patients ADD owner rep; UPDATE patients SET owner = (enum_range(NULL::rep))[1 + id % 2];
           CREATE TABLE coupons AS SELECT id, CASE WHEN id = 8 THEN 'Goodwill for Karen Kestrelson, late parcel' ELSE id || '% off' END description FROM patients;
           CREATE TABLE settings (key text PRIMARY KEY, value text);
           INSERT INTO settings VALUES ('theme', 'dark'), ('footer', 'Geschäftsführer: Wolfram Ostertag, Köln');
           CREATE TABLE res_country AS SELECT 1 id, '{{"en_US": "Germany"}}'::jsonb AS name"#
    ));
    lacks(&target, &["Quackenbush", "Kestrelson", "Ostertag"]);
    source.has_same_rows(&target, "res_country");
}

#[test]
fn a_person_stays_one_person_in_documents_years_and_checked_emails() {
    let (_, target) = drafted(
        r#"CREATE TABLE kunden (id int PRIMARY KEY, vorname text, nachname text, email text CHECK (email ~ '\.[a-z]{2,4}$'),
               dob date, birth_year int, ort text, plz text, ship jsonb);
           INSERT INTO kunden SELECT n, 'Jürgen', 'Müller', 'juergen.mueller' || n || '@web.de', day, extract(year FROM day), 'Kassel', '34117',
               '{"city": "Kassel", "zip": "34117"}' FROM generate_series(1, 60) n, LATERAL (SELECT date '1960-01-01' + 211 * n) born(day)"#,
    );
    let is_consistent = "SELECT DISTINCT birth_year = extract(year FROM dob), email LIKE '%.example.com',
        left(email, 1) = lower(left(vorname, 1)) OR vorname !~ '^[A-Z]', ship ->> 'zip' = plz, ship ->> 'city' = ort, ort <> 'Kassel' FROM kunden";
    assert_eq!(target.sql(is_consistent), "t|t|t|t|t|t");
}

#[test]
fn national_phone_numbers_of_several_countries_stay_valid() {
    let (_, target) = drafted(
        "CREATE TABLE customers AS SELECT n id, CASE WHEN n % 5 = 0 THEN '07400' || 100000 + n * 9137 ELSE '0171' || 2000000 + n * 91371 END mobile
         FROM generate_series(1, 60) n",
    );
    assert_eq!(
        target.sql("SELECT DISTINCT mobile ~ CASE WHEN id % 5 = 0 THEN '^07[1-9]' ELSE '^01[5-7]' END FROM customers"),
        "t"
    );
}

#[test]
fn whoever_is_in_charge_of_a_thing_is_masked_whatever_the_origin_of_their_name() {
    let (_, target) = drafted(&format!(
        r#"{PATIENTS}; CREATE TABLE stores AS SELECT id, 'North ' || id AS name, (ARRAY['Kwame Okafor', 'Aiko Tanabe'])[1 + id % 2] manager,
               'Lindqvist, M.' convenor, '{{"dock": 3, "supervisor": "Zbigniew Wojcik"}}'::jsonb details FROM patients WHERE id < 4;
           CREATE TABLE deals (id int, owner_name text CHECK (owner_name IN ('Susan Parrish', 'David Dunlap')));
           INSERT INTO deals SELECT id, (ARRAY['Susan Parrish', 'David Dunlap'])[1 + id % 2] FROM patients;
           CREATE TABLE employees AS SELECT 1 id, 'Jewish' religion"#
    ));
    lacks(&target, &["Okafor", "Tanabe", "Lindqvist", "Wojcik", "Jewish"]);
    assert_eq!(target.sql("SELECT count(owner_name) FROM deals"), "0");
}

#[test]
fn the_names_types_and_references_that_programs_read_stay() {
    let (source, target) = drafted(&format!(
        r#"{PATIENTS}; ALTER TABLE patients ADD login text; UPDATE patients SET login = CASE id WHEN 1 THEN 'sysadmin' ELSE 'canary' || id END;
           CREATE TABLE tenancies (tcy_ref int PRIMARY KEY); INSERT INTO tenancies SELECT 700000 + id FROM patients;
           CREATE TABLE payments AS SELECT id, id patient_id, 700000 + id AS acct FROM patients;
           CREATE TABLE permissions AS SELECT 1 id, 'sysadmin.access' codename;
           CREATE TABLE invoices AS SELECT id, id patient_id, 'INV-2024-' || to_char(id, 'FM00000') reference FROM patients;
           CREATE TABLE messages AS SELECT id, id patient_id, jsonb_build_object('@type', 'OrderPlaced', 'url', '/orders/' || id,
               'job', 'gid://shop/User/' || id, 'recipient', first_name || ' ' || last_name, 'items', '[{{"name": "Blue Mug"}}]'::jsonb,
               'shares', jsonb_build_object('total', 2, 'Tracy', 1, 'Mark', 1)) AS data FROM patients"#
    ));
    for table in ["permissions", "invoices", "payments"] {
        source.has_same_rows(&target, table);
    }
    source.agrees_with(
        &target,
        "SELECT data - 'recipient' - 'shares', data -> 'shares' ? 'total' FROM messages ORDER BY id",
    );
    lacks(&target, &["Tracy", "\"Mark"]);
}
