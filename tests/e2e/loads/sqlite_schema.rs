//! All that an SQLite database defines arrives in another.

use crate::support::Folder;

const SCHEMA: &str = "
    CREATE TABLE person (
        id INTEGER PRIMARY KEY AUTOINCREMENT, -- it's a comment
        [full name] TEXT COLLATE NOCASE NOT NULL ON CONFLICT IGNORE, age INT CONSTRAINT adult CHECK (age >= 18),
        secret TEXT DEFAULT (hex(randomblob(2))) CHECK (length(secret) > 1),
        loud TEXT GENERATED ALWAYS AS (upper([full name])) VIRTUAL, louder AS (loud || '!') STORED,
        boss INT REFERENCES person DEFERRABLE INITIALLY DEFERRED
    );
    CREATE TABLE tag (name TEXT PRIMARY KEY, value ANY) STRICT, WITHOUT ROWID;
    CREATE TABLE log (entry);
    CREATE UNIQUE INDEX one_name ON person (lower([full name]) DESC) WHERE age > 20;
    CREATE INDEX by_secret ON person (secret);
    CREATE VIEW secrets AS SELECT secret FROM person;
    CREATE VIEW count_of_secrets AS SELECT count(*) FROM secrets;
    INSERT INTO person (id, [full name], age) VALUES (1, 'canary', 30), (70, 'gone', 40);
    DELETE FROM person WHERE id = 70;
    INSERT INTO tag VALUES ('a', '007');
    CREATE TRIGGER logged AFTER INSERT ON person BEGIN INSERT INTO log VALUES (new.id); END;
    CREATE TRIGGER instead INSTEAD OF DELETE ON secrets BEGIN SELECT 1; END";

fn names(folder: &Folder) -> String {
    folder.select(
        "out.db",
        "SELECT group_concat(name ORDER BY name) FROM main.sqlite_schema WHERE name NOT GLOB 'sqlite*' AND name <> '_veilflow_schema'",
    )
}

#[test]
fn the_statements_are_the_sources_own() {
    let folder = Folder::with_database(SCHEMA);
    folder.copy("in.db", "out.db", "");
    let [source, copy] = ["source", "main"].map(|schema| {
        folder.select(
            "out.db",
            &format!("SELECT name, sql FROM {schema}.sqlite_schema WHERE name <> '_veilflow_schema' ORDER BY 1"),
        )
    });
    assert_eq!(copy, source);
    ["person", "tag", "log"].into_iter().for_each(|table| folder.assert_same_rows("out.db", table));
    folder.execute("out.db", "INSERT INTO person ([full name]) VALUES ('next')");
    assert_eq!(folder.select("out.db", "SELECT * FROM main.log"), "71");
}

#[test]
fn generated_columns_follow_the_mask() {
    let folder = Folder::with_database(SCHEMA);
    folder.copy("in.db", "[out.db, out]", "mask: {'person.\"full name\"': format_preserving}\nunlisted: keep");
    assert_eq!(
        folder.select("out.db", "SELECT louder = upper([full name]) || '!', loud = 'CANARY' FROM main.person"),
        "1|0"
    );
    assert!(!folder.holds_text("out", "CANARY"));
}

#[test]
fn what_needs_something_left_out_is_listed() {
    let folder = Folder::with_database(SCHEMA);
    let access = "access: {skip: [log], exclude: [person.secret], exclude_columns_on_create: true}";
    let mut outcome = folder.copy("in.db", "out.db", access);
    for name in [
        "view secrets",
        "view count_of_secrets",
        "index by_secret",
        "check person_check2",
        "trigger logged",
        "DEFERRABLE",
    ] {
        outcome = outcome.says(name);
    }
    assert_eq!(names(&folder), "one_name,person,tag");
    assert!(folder.sqlite("out.db").execute("UPDATE person SET age = 3", []).is_err());
    folder.execute("out.db", "INSERT INTO person ([full name]) VALUES ('next')");
    assert_eq!(folder.select("out.db", "SELECT id, louder FROM main.person"), "1|CANARY!\n71|NEXT!");
}

#[test]
fn target_exclude_names_any_definition() {
    let folder = Folder::with_database(SCHEMA);
    folder.copy("in.db", "{url: out.db, exclude: [adult, logged, 'by_*', secrets]}", "").says("count_of_secrets");
    assert_eq!(names(&folder), "log,one_name,person,tag");
    folder.execute("out.db", "UPDATE person SET age = 3");
}
