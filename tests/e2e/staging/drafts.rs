//! What `init` drafts beside the masking rules.

use super::{sqlite_with, values};
use crate::support::Folder;

const SITE: &str = "
    CREATE TABLE site_users (id INTEGER PRIMARY KEY, email text, password text);
    CREATE TABLE site_usermeta (meta_id INTEGER PRIMARY KEY, user_id int);
    CREATE TABLE site_posts (id INTEGER PRIMARY KEY, post_author int, post_parent int, colour_id int);
    CREATE TABLE site_colours (id INTEGER PRIMARY KEY, code text);
    CREATE TABLE site_likes (id INTEGER PRIMARY KEY, likeable_type text, likeable_id int);
    CREATE TABLE schema_migrations (version text PRIMARY KEY);
    CREATE TABLE django_session (session_key text PRIMARY KEY, session_data text);
    CREATE TABLE sessions (id INTEGER PRIMARY KEY, room text);
    WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200)
    INSERT INTO site_users SELECT i, 'person' || i || '@mail.test', 'pbkdf2_sha256$600000$salt' || i || '$' || hex(randomblob(20)) FROM n;
    INSERT INTO site_usermeta SELECT id, id FROM site_users;
    INSERT INTO site_posts SELECT id, id, 0, 5000 + id FROM site_users;
    INSERT INTO site_likes SELECT id, 'App\\Post', id FROM site_users;
    INSERT INTO site_colours VALUES (1, 'red'), (2, 'blue');
    INSERT INTO schema_migrations VALUES ('20260101'), ('20260202');
    INSERT INTO django_session VALUES ('k3y', 'd4ta');
    INSERT INTO sessions VALUES (1, 'A')";

fn draft(folder: &Folder, options: &[&str]) -> String {
    folder.veilflow(&[&["init", "in.db", "--target", "out.db"], options].concat()).exits(0).stdout
}

#[test]
fn a_drafted_subset_has_what_the_application_needs() {
    let folder = sqlite_with(SITE);
    let flow = draft(&folder, &["--start", "site_users:10", "--mode", "replace"]);
    assert!(!flow.contains("colour_id"), "the data refutes it:\n{flow}");
    folder.run(&flow).exits(0).hides("no parent");
    folder.run(&flow).exits(0);
    let count =
        |table: &str| values(&folder, "out.db", &format!("SELECT count(*) FROM {table}")).parse::<u32>().unwrap();
    let users = count("site_users");
    assert!((5..40).contains(&users), "{users}");
    assert_eq!(["site_usermeta", "site_posts", "site_likes"].map(count), [users; 3]);
    assert_eq!(["schema_migrations", "site_colours", "sessions", "django_session"].map(count), [2, 2, 1, 0]);
}

#[test]
fn a_wrong_start_is_refused() {
    let folder = sqlite_with(SITE);
    folder.veilflow(&["init", "in.db", "--start", "site_user:5"]).exits(2).says("site_users");
    folder.veilflow(&["init", "in.db", "--start", "site_users:500"]).exits(2).says("from 0 to 100");
}

#[test]
fn every_user_gets_the_password_from_the_variable() {
    let folder = sqlite_with(SITE);
    let flow = draft(&folder, &["--mode", "replace"]);
    let is_known = "import base64, hashlib, sqlite3
for (stored,) in sqlite3.connect('out.db').execute('SELECT DISTINCT password FROM site_users'):
    _, rounds, salt, digest = stored.split('$')
    print(hashlib.pbkdf2_hmac('sha256', b'open sesame', salt.encode(), int(rounds)) == base64.b64decode(digest))";
    folder.run(&flow).exits(0).says("VEILFLOW_PASSWORD is not set");
    assert_eq!(folder.python(is_known), "False");
    let folder = folder.with_variable("VEILFLOW_PASSWORD", "open sesame");
    folder.veilflow(&["run", "flow.yaml", "--verify", "--json"]).exits(0).hides("sesame");
    assert_eq!(folder.python(is_known), "True");
}

#[test]
fn columns_with_their_tables_prefix_are_read_without_it() {
    let folder = sqlite_with(
        "CREATE TABLE user (user_id INTEGER PRIMARY KEY, user_name text, user_email text, user_password blob);
         CREATE TABLE recentchanges (rc_id INTEGER PRIMARY KEY, rc_user int, rc_namespace int, rc_title text);
         CREATE TABLE user_properties (up_user int, up_property blob, up_value blob, PRIMARY KEY (up_user, up_property));
         INSERT INTO user VALUES (1, 'maokonkwo', 'm@mail.test', CAST(':pbkdf2:sha512:1:64:a:b' AS blob)),
             (2, 'thvandersloot', 't@mail.test', NULL), (3, 'inkowalczyk', 'i@mail.test', NULL);
         INSERT INTO recentchanges SELECT user_id, user_id, 2, user_name FROM user;
         INSERT INTO user_properties SELECT user_id, CAST('nickname' AS blob), CAST(user_name AS blob) FROM user",
    );
    let flow = draft(&folder, &[]);
    assert!(
        flow.contains("{child: recentchanges.rc_user, parent: user.user_id}")
            && flow.contains("user_password: password"),
        "{flow}"
    );
    folder.run(&flow).exits(0);
    let copied = values(
        &folder,
        "out.db",
        "SELECT rc_title FROM recentchanges UNION ALL SELECT CAST(up_value AS text) FROM user_properties",
    );
    assert!(copied.split(' ').count() == 6 && !copied.contains("okonkwo"), "{copied}\n{flow}");
}

mod mariadb {
    use super::*;
    use crate::systems::mysql_family::Database;

    #[test]
    fn a_hash_fills_a_column_of_fixed_length() {
        let script = "CREATE TABLE user (id int PRIMARY KEY, token binary(32)); INSERT INTO user VALUES (1, unhex(sha2('a', 256)))";
        let [source, target] = [script, ""].map(|script| Database::new("VEILFLOW_TEST_MARIADB", script));
        let folder = Folder::new();
        folder.write("flow.yaml", folder.veilflow(&["init", &source.url(), "--target", &target.url()]).exits(0).stdout);
        folder.veilflow(&["run", "flow.yaml", "--verify"]).exits(0);
        assert_eq!(target.sql("SELECT token = unhex(sha2('a', 256)) FROM user"), "0");
    }
}
