//! What every connector must do. Rows go in from SQLite or Parquet, come out again, and are compared there.
//! `VEILFLOW_CONFORMANCE_URL=... tests/run conformance::given` runs it on any target, and leaves its tables there.

use std::any::Any;

use crate::loads::{MODES, tally};
use crate::support::{Folder, unique_name};

/// Runs SQL, as another user of the system would.
type Client = Box<dyn Fn(&str)>;

/// A place to write to, and what its system cannot do.
pub struct Venue {
    pub folder: Folder,
    pub url: String,
    /// More keys of the target, each with a comma before it.
    pub options: &'static str,
    pub has_microseconds: bool,
    pub has_odd_names: bool,
    pub has_empty_text: bool,
    pub has_identities: bool,
    /// Whether it can fill a table that has a key and rows.
    pub has_modes: bool,
    other_client: Option<Client>,
    /// Starts the names of its tables.
    prefix: String,
    _kept: Option<Box<dyn Any>>,
}

impl Venue {
    pub fn at(url: impl Into<String>) -> Self {
        let folder = Folder::new();
        let url = url.into();
        let prefix = unique_name().to_uppercase();
        Self {
            folder,
            url,
            options: "",
            has_microseconds: true,
            has_odd_names: true,
            has_empty_text: true,
            has_identities: true,
            has_modes: true,
            other_client: None,
            prefix,
            _kept: None,
        }
    }

    /// Holds a database until the test ends.
    pub fn keeping(self, database: impl Any) -> Self {
        Self { _kept: Some(Box::new(database)), ..self }
    }

    pub fn with_other_client(self, run: impl Fn(&str) + 'static) -> Self {
        Self { other_client: Some(Box::new(run)), ..self }
    }

    fn run_as_other_client(&self, sql: &str) {
        self.other_client.as_ref().expect("the venue has another client")(&self.prefixed(sql))
    }

    pub fn with(self, change: impl FnOnce(&mut Self)) -> Self {
        let mut venue = self;
        change(&mut venue);
        venue
    }

    pub fn with_variable(self, name: &'static str, value: impl Into<String>) -> Self {
        Self { folder: self.folder.with_variable(name, value), ..self }
    }

    /// `T_` in a script or a flow stands for the venue's own prefix.
    fn prefixed(&self, text: &str) -> String {
        text.replace("T_", &format!("{}_", self.prefix))
    }

    /// A flow from a new SQLite database.
    fn flow(&self, script: &str, mode: &str, rest: &str) -> String {
        std::fs::remove_file(self.folder.path("in.db")).ok();
        let key = if self.has_identities { "integer PRIMARY KEY" } else { "bigint NOT NULL PRIMARY KEY" };
        self.folder.execute("in.db", &self.prefixed(script).replace("integer PRIMARY KEY", key));
        self.flow_from("in.db", mode, rest)
    }

    fn flow_from(&self, source: &str, mode: &str, rest: &str) -> String {
        format!(
            "source: {source}\ntarget: {{url: {:?}, mode: {mode}{}}}\n{}",
            self.url,
            self.options,
            self.prefixed(rest)
        )
    }

    #[track_caller]
    fn put(&self, script: &str) {
        self.folder.run_with(&self.flow(script, "create", ""), &["--verify"]).exits(0);
    }

    /// Copies the venue's tables into a new `target`. `rest` has the flow's other lines, and may go on with `access`.
    #[track_caller]
    fn fetch(&self, target: &str, rest: &str) {
        std::fs::remove_file(self.folder.path(target)).ok();
        let access = format!("access:\n  tables: ['{}_*']\n{}", self.prefix, self.prefixed(rest));
        self.folder.copy(&format!("{:?}", self.url), target, &access);
    }

    #[track_caller]
    fn select(&self, sql: &str) -> String {
        self.fetch("out.db", "");
        self.folder.select("out.db", &self.prefixed(sql))
    }

    #[track_caller]
    fn gives_back(&self, script: &str, query: &str) {
        self.put(script);
        let found = self.select(query);
        let expected = self.folder.select("in.db", &self.prefixed(query));
        assert!(found == expected && !expected.is_empty(), "expected: {expected:.600}\n   found: {found:.600}");
    }
}

pub fn types(venue: Venue) {
    let fraction = if venue.has_microseconds { "999999" } else { "999" };
    let rows = format!(
        r#"SELECT * FROM (VALUES
           (1, true, 127::tinyint, 32767::smallint, 9223372036854775807, 18446744073709551615::ubigint, 3.4028235e38::float, 0.1::double + 0.2::double,
            99999999999999999999.9999999999::decimal(30,10), 'ünï ✓ 😀', '\xff\x00'::blob, date '9999-12-31', time '23:59:59.999999',
            timestamp '9999-12-31 23:59:59.{fraction}', timestamptz '2024-06-01 12:00:00.5+02', '01020304-0506-0708-090a-0b0c0d0e0f10'::uuid),
           (2, false, -128, -32768, -9223372036854775807, 0, -0.1, -1e100, -0.0000000001, 'a''b"c\d,e;f' || chr(9) || chr(10) || '\N', 'x', date '0001-01-01',
            time '00:00:00', timestamp '1000-01-01', timestamptz '1969-12-31 23:59:59+00', 'ffffffff-ffff-ffff-ffff-ffffffffffff'),
           (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL))
           t(ID, FLAG, I8, I16, I64, U64, F32, F64, EXACT, WORDS, RAW_BYTES, ON_DAY, AT_TIME, LOCAL_TIME, ZONED, GUID)"#
    );
    let table = venue.prefixed("T_TYPES");
    venue.folder.duckdb(&format!("COPY ({rows}) TO '{table}.parquet'"));
    venue.folder.run_with(&venue.flow_from(&format!("{table}.parquet"), "create", ""), &["--verify"]).exits(0);
    venue.fetch("out", "");
    // The copy is cast to the first types, as a system may keep a value in a wider one.
    let differing = format!(
        "CREATE TABLE sent AS FROM '{table}.parquet'; CREATE TABLE back AS FROM sent LIMIT 0; INSERT INTO back BY NAME FROM 'out/*/*.parquet';
         SELECT coalesce(string_agg(own::text, chr(10)), '') FROM ((FROM sent EXCEPT ALL FROM back) UNION ALL (FROM back EXCEPT ALL FROM sent)) own"
    );
    assert_eq!(venue.folder.duckdb(&differing), "");
}

pub fn nulls(venue: Venue) {
    let empty = if venue.has_empty_text { ", (2, '', x'', 0)" } else { "" };
    let script = format!(
        "CREATE TABLE T_A(ID integer, V varchar(9), B blob, N integer);
         INSERT INTO T_A VALUES (1, NULL, NULL, NULL), (NULL, NULL, NULL, NULL), (3, 'NULL', x'00', 1), (3, 'NULL', x'00', 1), (4, ' x ', NULL, NULL){empty};
         CREATE TABLE T_NONE(ID integer PRIMARY KEY, V text)"
    );
    venue.gives_back(&script, "SELECT quote(ID), quote(V), quote(B), quote(N) FROM T_A UNION ALL SELECT count(*), count(V), 0, 0 FROM T_NONE ORDER BY 1, 2");
}

pub fn odd_names(venue: Venue) {
    let (table, column) =
        if venue.has_odd_names { (r#""T_o'r""d`er é""#, r#""a ""b"" `c`'; --?""#) } else { ("T_ORDER", r#""FROM""#) };
    let script = format!(
        r#"CREATE TABLE {table}("SELECT" integer PRIMARY KEY, {column} varchar(9), "MixedCase" varchar(9));
           INSERT INTO {table} VALUES (1, 'one', 'ONE'), (2, 'two', 'TWO')"#
    );
    venue.gives_back(&script, &format!(r#"SELECT "SELECT", {column}, "MixedCase" FROM {table} ORDER BY 1"#));
    let names = venue
        .folder
        .select("out.db", "SELECT c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE c.name LIKE 'm%'");
    assert_eq!(names, "MixedCase");
}

pub fn large_values(venue: Venue) {
    let script = "CREATE TABLE T_A(ID integer PRIMARY KEY, V text, B blob);
                  INSERT INTO T_A VALUES (1, hex(randomblob(1500000)) || 'é', randomblob(2000000)), (2, 'short', x'01')";
    venue.gives_back(script, "SELECT ID, length(V), length(B), V, hex(B) FROM T_A ORDER BY 1");
}

pub fn chunks(venue: Venue) {
    let script = "CREATE TABLE T_A(ID integer PRIMARY KEY, V varchar(20));
                  INSERT INTO T_A SELECT value * value - 1000, 'row ' || value FROM
                  (WITH RECURSIVE n(value) AS (SELECT 1 UNION ALL SELECT value + 1 FROM n WHERE value < 140000) SELECT value FROM n)";
    venue.folder.run(&venue.flow(script, "create", "")).exits(0);
    let query = "SELECT count(*), count(DISTINCT ID), sum(ID), sum(length(V) * (ID % 7)) FROM T_A";
    assert_eq!(venue.select(query), venue.folder.select("in.db", &venue.prefixed(query)));
}

pub fn projection(venue: Venue) {
    venue.put("CREATE TABLE T_A(ID integer PRIMARY KEY, HIDDEN varchar(9), V varchar(9)); INSERT INTO T_A VALUES (1, 'canary', 'kept')");
    venue.fetch("out.db", "  exclude: [T_A.HIDDEN]\n  exclude_columns_on_create: true");
    assert_eq!(venue.folder.select("out.db", &venue.prefixed("SELECT * FROM T_A")), "1|kept");
    assert!(!venue.folder.holds_text("out.db", "canary"));
}

/// For Oracle alone.
pub fn invisible_columns(venue: Venue) {
    let script = "CREATE TABLE T_A(ID integer PRIMARY KEY, UNSEEN varchar(9)); INSERT INTO T_A VALUES (1, 'kept')";
    let after = r#"mode: create, after: ['ALTER TABLE "T_A" MODIFY ("UNSEEN" INVISIBLE)']"#;
    let flow = venue.flow(script, "create", "").replace("mode: create", &venue.prefixed(after));
    venue.folder.run_with(&flow, &[]).exits(0);
    assert_eq!(venue.select("SELECT * FROM T_A"), "1|kept");
}

/// The same flow gives the same rows from this system as from SQLite.
pub fn masked_subset(venue: Venue) {
    venue.put(
        "CREATE TABLE T_P(ID integer PRIMARY KEY, EMAIL varchar(60), LAND varchar(2));
         CREATE TABLE T_C(P integer NOT NULL REFERENCES T_P, LINE integer NOT NULL, V varchar(9), PRIMARY KEY (P, LINE));
         INSERT INTO T_P VALUES (101, 'ana@example.org', 'PT'), (102, 'bo@example.org', 'SE'), (103, NULL, 'PT');
         INSERT INTO T_C VALUES (101, 1, 'a'), (101, 2, 'b'), (102, 1, 'c'), (103, 1, 'd')",
    );
    let flow = "  start: {T_P: {where: \"LAND = 'PT'\"}}\n  relationships: [{child: T_C.P, parent: T_P.ID}]\n\
                mask: {T_P.ID: format_preserving, T_P.EMAIL: email}";
    venue.fetch("out.db", flow);
    venue.folder.copy("in.db", "expected.db", &format!("access:\n{}", venue.prefixed(flow)));
    let rows = |database| {
        venue
            .folder
            .select(database, &venue.prefixed("SELECT ID, EMAIL, LINE, V FROM T_P JOIN T_C ON P = ID ORDER BY V"))
    };
    assert_eq!((rows("out.db"), rows("out.db").lines().count()), (rows("expected.db"), 3));
    assert!(!venue.folder.holds_text("out.db", "ana@"));
}

const OLD: &str =
    "CREATE TABLE T_A(ID integer PRIMARY KEY, V varchar(9)); INSERT INTO T_A VALUES (1, 'old'), (2, 'old');";
const NEW: &str =
    "CREATE TABLE T_A(ID integer PRIMARY KEY, V varchar(9)); INSERT INTO T_A VALUES (2, 'new'), (3, 'new');";
const ROWS: &str = "SELECT ID, V FROM T_A ORDER BY 1";

pub fn modes(venue: Venue) {
    venue.put(OLD);
    venue.folder.run(&venue.flow(NEW, "create", "")).exits(2).says("already holds rows");
    for (mode, rows, counts) in MODES.into_iter().filter(|_| venue.has_modes) {
        let report = venue.folder.run_with(&venue.flow(NEW, mode, ""), &[]).exits(0).json();
        assert_eq!((venue.select(ROWS).as_str(), tally(&report, &venue.prefixed("T_A"))), (rows, counts), "{mode}");
        venue.folder.run(&venue.flow(OLD, "replace", "")).exits(0);
    }
}

pub fn failed_commits(venue: Venue) {
    venue.put(OLD);
    let more = format!("{NEW} CREATE TABLE T_B(ID integer PRIMARY KEY); INSERT INTO T_B VALUES (1)");
    let flow = venue.flow(if venue.has_modes { &more } else { &more[NEW.len()..] }, "replace", "");
    for failpoint in ["chunk:1=error", "committing=error", "sealed=kill"] {
        venue.folder.run_into(failpoint, &flow, &[]);
        assert_eq!(venue.select(ROWS), "1|old\n2|old", "{failpoint}");
        assert_eq!(venue.folder.table_names("out.db"), [venue.prefixed("T_A")], "{failpoint}");
    }
    venue.folder.run(&flow).exits(0);
    assert_eq!(venue.select("SELECT count(*) FROM T_B"), "1");
}

const INSERT: &str = r#"INSERT INTO "T_A" ("ID", "V") VALUES (9, 'other')"#;

pub fn rows_that_come_during_a_run_stay(venue: Venue) {
    for (mode, code, rows) in
        [("append", 0, "2|new\n3|new\n9|other"), ("merge", 0, "2|new\n3|new\n9|other"), ("create", 1, "9|other")]
    {
        venue.folder.run(&venue.flow(&format!("{OLD} DELETE FROM T_A"), "replace", "")).exits(0);
        let paused = venue.folder.pause_at("sealed", &venue.flow(NEW, mode, ""), &[]);
        venue.run_as_other_client(INSERT);
        paused.go_on().exits(code);
        assert_eq!(venue.select(ROWS), rows, "{mode}");
    }
}

pub fn a_table_that_comes_during_a_run_stays(venue: Venue) {
    let flow = venue.flow(&format!("CREATE TABLE T_0(ID integer PRIMARY KEY); {NEW}"), "replace", "");
    let paused = venue.folder.pause_at("sealed", &flow, &[]);
    venue.run_as_other_client(r#"CREATE TABLE "T_A" ("ID" bigint PRIMARY KEY, "V" varchar(9))"#);
    venue.run_as_other_client(INSERT);
    paused.go_on().exits(1);
    assert_eq!(venue.select(ROWS), "9|other");
    assert_eq!(venue.folder.table_names("out.db").len(), 1);
}

/// A module of this name, with each test on a venue of its own.
macro_rules! suite {
    ($name:ident with other clients, $venue:expr) => {
        $crate::conformance::suite!($name, $venue, rows_that_come_during_a_run_stay a_table_that_comes_during_a_run_stays);
    };
    ($name:ident, $venue:expr) => {
        $crate::conformance::suite!($name, $venue, types nulls odd_names large_values chunks projection masked_subset modes failed_commits);
    };
    ($name:ident, $venue:expr, $($test:ident)*) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;
            $(#[test]
            fn $test() {
                $crate::conformance::$test($venue);
            })*
        }
    };
}
pub(crate) use suite;

suite!(sqlite, Venue::at("sqlite:venue.db"));
suite!(parquet, Venue::at("venue"));
suite!(csv, Venue::at("venue").with(|venue| venue.options = ", format: csv, compression: gzip"));
suite!(json, Venue::at("venue").with(|venue| venue.options = ", format: jsonl"));
suite!(arrow, Venue::at("venue").with(|venue| venue.options = ", format: arrow"));
suite!(delta, Venue::at("venue").with(|venue| venue.options = ", format: delta"));

/// One test, since runs on one target take turns.
#[test]
fn given() {
    let url = std::env::var("VEILFLOW_CONFORMANCE_URL").unwrap_or_else(|_| "venue".into());
    let passed: Vec<(&'static str, String)> = std::env::vars().map(|(name, value)| (&*name.leak(), value)).collect();
    for test in [types, nulls, odd_names, large_values, chunks, projection, masked_subset, modes, failed_commits] {
        test(passed.iter().cloned().fold(Venue::at(&url), |venue, (name, value)| venue.with_variable(name, value)));
    }
}
