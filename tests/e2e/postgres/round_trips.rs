//! Generated values of every type arrive exactly, by every route.

use super::values::{self, Values, families};
use super::{COLUMNS, Database, KEYS, assert_same_lines};
use crate::support::Folder;

const SEED: u64 = 1;

struct Trip {
    folder: Folder,
    source: Database,
    columns: Vec<Values>,
}

impl Trip {
    fn new(setup: &str, columns: Vec<Values>) -> Self {
        let source = Database::with(setup);
        values::fill(&source, &columns, SEED);
        Self { folder: Folder::new(), source, columns }
    }

    /// A line for each cell, with its column's type, its row and its text.
    fn cells(&self, database: &Database) -> String {
        let select = |(n, Values { ty, .. }): (usize, &Values)| {
            format!("SELECT 'c{n} {ty}', id, to_json(ROW(c{n}::{ty})::text) FROM t ORDER BY id;")
        };
        database.sql(&self.columns.iter().enumerate().map(select).collect::<String>())
    }

    #[track_caller]
    fn arrives(&self, target: &Database, route: &str) {
        assert_same_lines(&self.cells(&self.source), &self.cells(target), route);
        self.source.agrees_with(target, COLUMNS);
        self.source.agrees_with(target, KEYS);
    }

    fn direct(self) -> Self {
        let target = Database::new();
        self.folder.copy(&self.source.url(), &target.url(), "");
        self.arrives(&target, "direct");
        self
    }

    fn beside_a_mask(self) -> Self {
        let target = Database::new();
        self.folder.copy(&self.source.url(), &target.url(), "mask: {t.secret: format_preserving}\nunlisted: keep");
        self.arrives(&target, "beside a mask");
        assert_eq!(target.sql("SELECT count(*) FROM t WHERE secret IS NULL OR secret LIKE 'secret%'"), "0");
        self
    }

    fn through_parquet(self) -> Self {
        let target = Database::new();
        self.folder.copy(&self.source.url(), "out", "");
        self.folder.copy("out", &target.url(), "");
        self.arrives(&target, "through Parquet");
        self
    }

    fn every_route(self) -> Self {
        self.direct().beside_a_mask().through_parquet()
    }

    /// SQLite has few types, so the values come back in others and are cast to their own.
    fn through_sqlite(self) {
        let target = Database::new();
        self.folder.copy(&self.source.url(), "sqlite:out.db", "");
        self.folder.copy("sqlite:out.db", &target.url(), "");
        assert_same_lines(&self.cells(&self.source), &self.cells(&target), "through SQLite");
    }
}

#[test]
fn numbers() {
    Trip::new("", families::numbers()).every_route().through_sqlite();
}

#[test]
fn times() {
    Trip::new("", families::times()).every_route().through_sqlite();
}

#[test]
fn ancient_times_and_negative_zero() {
    Trip::new("", families::ancient_times_and_negative_zero()).every_route();
}

#[test]
fn odd_scales() {
    Trip::new("", families::odd_scales()).every_route().through_sqlite();
}

#[test]
fn texts() {
    Trip::new("", families::texts()).every_route().through_sqlite();
}

#[test]
fn shapes_and_addresses() {
    Trip::new("", families::shapes_and_addresses()).every_route().through_sqlite();
}

#[test]
fn system_types() {
    Trip::new("", families::system_types()).every_route().through_sqlite();
}

#[test]
fn ranges() {
    Trip::new("", families::ranges()).every_route().through_sqlite();
}

#[test]
fn arrays() {
    Trip::new("", families::arrays()).every_route();
}

/// OIDs are unique across a server, so each type that the target makes has another than the source's.
#[test]
fn enums_domains_composites_and_their_arrays() {
    Trip::new(families::USER_TYPES, families::user_types()).every_route();
}

#[test]
fn extension_types() {
    Trip::new(families::EXTENSIONS, families::extension_types()).every_route();
}

#[test]
fn types_that_the_target_already_has_under_other_oids() {
    let trip = Trip::new(families::USER_TYPES, families::user_types());
    let target = Database::with(families::USER_TYPES);
    let oid = "SELECT 'mood'::regtype::oid";
    let table_oid = target.sql(oid);
    assert_ne!(table_oid, trip.source.sql(oid));
    trip.folder.copy(&trip.source.url(), &target.url(), "");
    trip.arrives(&target, "into existing types");
    assert_eq!(target.sql(oid), table_oid);
}

#[test]
fn the_settings_of_a_database_change_no_value() {
    let columns = [families::times(), families::ranges(), families::shapes_and_addresses()].into_iter().flatten();
    let trip = Trip::new("", columns.collect());
    let settings = [
        "datestyle = 'SQL, DMY'",
        "intervalstyle = sql_standard",
        "timezone = 'Asia/Kathmandu'",
        "extra_float_digits = -10",
        "bytea_output = escape",
        "search_path = nowhere",
    ];
    for setting in settings {
        trip.source.sql(&format!("ALTER DATABASE {} SET {setting}", trip.source.name));
    }
    trip.direct().through_parquet();
}

#[test]
fn text_changes_encoding_with_the_database() {
    let folder = Folder::new();
    let source = Database::with_options("ENCODING LATIN1");
    let target = Database::new();
    source.sql(
        r#"CREATE TABLE "café"(t text, a text[], j jsonb, v tsvector, x xml);
           INSERT INTO "café" VALUES ('façade', '{ñ}', '{"ü": "ß"}', 'été', '<a>é</a>')"#,
    );
    folder.copy(&source.url(), &target.url(), "");
    source.agrees_with(&target, r#"TABLE "café""#);
}
