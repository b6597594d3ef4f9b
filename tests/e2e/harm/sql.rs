//! `veilflow sql` answers as the database does, or refuses.

use crate::support::Folder;

/// A mask outside the select list keeps a query from being sent to its database.
fn in_datafusion(query: &str) -> String {
    format!("WITH masked AS (SELECT mask_hash('')) {query}")
}

/// Each query gives ids. `judge` gives the database's own, one on a line.
fn agrees(source: &str, queries: impl IntoIterator<Item = String>, judge: impl Fn(&str) -> String) {
    let folder = Folder::new();
    for query in queries {
        let expected = judge(&query);
        for query in [in_datafusion(&query), query] {
            assert_eq!(answer(&folder, source, &query), expected, "{query}");
        }
    }
}

fn answer(folder: &Folder, source: &str, query: &str) -> String {
    let printed = folder.veilflow(&["sql", source, query, "--format", "csv"]);
    assert_eq!(printed.code, Some(0), "{query}: {}", printed.stderr);
    printed.stdout.lines().skip(1).collect::<Vec<_>>().join("\n")
}

/// A masked value is the same whichever engine runs the query.
fn masks_alike(source: &str, query: &str) {
    let folder = Folder::new();
    assert_eq!(answer(&folder, source, query), answer(&folder, source, &in_datafusion(query)));
}

/// Each column comes with a constant to compare it with.
fn filters_and_sorts(columns: &[(&str, &str)]) -> Vec<String> {
    let of_one = |&(column, constant): &(&str, &str)| {
        let picks = [format!("= {constant}"), format!("< {constant}"), format!("NOT IN ({constant})")];
        let picks = picks.map(|test| format!("SELECT id FROM t WHERE {column} {test}")).join(" UNION ALL ");
        [format!("SELECT id FROM ({picks}) picked ORDER BY id"), format!("SELECT id FROM t ORDER BY {column} DESC, id")]
    };
    columns.iter().flat_map(of_one).collect()
}

#[test]
fn in_sqlite() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id integer PRIMARY KEY, plain text, lax text COLLATE NOCASE, real real);
         INSERT INTO t VALUES (1, 'b', 'b', 0.1), (2, 'B', 'B', 0.3), (3, 'a', 'a', NULL), (4, NULL, NULL, -1)",
    );
    let mut queries = filters_and_sorts(&[("plain", "'b'"), ("lax", "'b'"), ("real", "0.3")]);
    queries.push("SELECT id FROM t WHERE plain LIKE 'b%' ORDER BY id".into());
    agrees(&folder.path("in.db").display().to_string(), queries, |query| folder.select("in.db", query));
    folder.execute("in.db", "CREATE TABLE odd (v, day date); INSERT INTO odd VALUES (1, '2024-01-01'), (x'ff', NULL)");
    folder.veilflow(&["sql", "in.db", &in_datafusion("SELECT 1 FROM odd ORDER BY v")]).exits(2).says("several types");
    folder.veilflow(&["sql", "in.db", &in_datafusion("SELECT 1 FROM t WHERE plain > id")]).exits(2).says("cast one");
    let before_ten = "SELECT count(*) FROM odd WHERE day < '2024-01-01 10:00:00'".to_owned();
    agrees(&folder.path("in.db").display().to_string(), [before_ten], |query| folder.select("in.db", query));
    folder
        .veilflow(&["sql", "in.db", &in_datafusion("SELECT DISTINCT lax FROM t")])
        .exits(2)
        .says("spelled differently");
    folder.veilflow(&["sql", "in.db", &in_datafusion("SELECT id FROM t ORDER BY trim(lax)")]).exits(2).says("BYTEA");
    folder.veilflow(&["sql", "in.db", &in_datafusion("SELECT id FROM t ORDER BY CAST(trim(lax) AS BYTEA)")]).exits(0);
}

#[test]
fn an_alias_that_hides_a_column_in_a_sort_expression_is_refused() {
    let folder = Folder::with_database("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let query = "SELECT -id AS id FROM t ORDER BY id + 0";
    assert_eq!(answer(&folder, "in.db", query), "-1\n-2");
    folder.veilflow(&["sql", "in.db", &in_datafusion(query)]).exits(2).says("the alias `id`");
}

mod postgres {
    use super::*;
    use crate::postgres::Database;

    #[test]
    fn a_cast_whose_length_datafusion_would_ignore_is_refused() {
        let source = Database::with("CREATE TABLE t (s text, at timestamp)");
        for query in ["SELECT CAST(s AS varchar(1)) FROM t", "SELECT at::timestamp(0) FROM t"] {
            Folder::new().veilflow(&["sql", &source.url(), &in_datafusion(query)]).exits(2).says("a cast");
        }
    }

    #[test]
    fn every_type_is_filtered_and_sorted_as_there() {
        let source = Database::with(
            r#"CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad'); CREATE EXTENSION citext;
            CREATE TABLE t (id int PRIMARY KEY, free numeric, odd numeric, big numeric(20,2), small real, key uuid, word text COLLATE "en-x-icu", lax citext,
                            padded char(4), mood mood, span interval, host inet, doc jsonb, at timestamptz);
            INSERT INTO t VALUES
              (1, 10.5, 'NaN', 123456789012345678.01, 0.1, 'a0000000-0000-0000-0000-00000000000b', 'b', 'Ab', 'a', 'glad', '1 day', '10.0.0.9', '{"a": 1.0}', '2024-01-01 00:30+00'),
              (2, 2, 3, 123456789012345678.02, 0.5, '0a000000-0000-0000-0000-000000000000', 'Z', 'aB', 'ab', 'sad', '24 hours', '10.0.0.10', '[]', 'infinity'),
              (3, 100, 20, -1, 'NaN', NULL, 'é', 'c', 'B', 'ok', '2 hours', '9.0.0.0/8', '1', '1200-01-01 00:00+00'),
              (4, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"#,
        );
        let mut queries = filters_and_sorts(&[
            ("free", "10.50"),
            ("odd", "20"),
            ("big", "123456789012345678.02"),
            ("small", "0.1"),
            ("key", "'A0000000-0000-0000-0000-00000000000B'"),
            ("word", "'f'"),
            ("lax", "'AB'"),
            ("padded", "'ab'"),
            ("mood", "'glad'"),
            ("span", "'1 day'"),
            ("host", "'10.0.0.10'"),
            ("doc", r#"'{"a":1}'"#),
            ("at", "'2024-01-01 00:30'"),
        ]);
        queries.extend(
            [
                "SELECT max(word) FROM t",
                "SELECT id FROM t WHERE CAST(16777216 AS real) < id + 16777216 ORDER BY id",
                "SELECT id FROM t WHERE small IN (0.1, 0.5) ORDER BY id",
                "SELECT id FROM t WHERE small > CAST(id * 0.1 AS decimal(3,1)) ORDER BY id",
                "SELECT id FROM t WHERE id < 4 ORDER BY CAST(id - 2 AS double precision) * 0 DESC, id",
                "SELECT id FROM t WHERE (id > 2) = 't' AND DATE '2024-01-01' = '2024-01-01 10:00:00' ORDER BY id",
                "SELECT a.id FROM t a JOIN t b ON a.span = b.span AND a.id < b.id",
                "SELECT rank() OVER (ORDER BY m) FROM (SELECT mood m, id FROM t) s ORDER BY id",
            ]
            .map(String::from),
        );
        queries.extend(
            [
                "SELECT DISTINCT ON (word) id FROM t ORDER BY word",
                "SELECT sum(id * 3000000000) + 1 FROM t",
                "SELECT id FROM t WHERE CAST(free AS int) = 11",
            ]
            .map(String::from),
        );
        agrees(&source.url(), queries, |query| source.sql(query));
        source.sql(&format!("ALTER DATABASE {} SET timezone = 'Asia/Tokyo'", source.name));
        agrees(&source.url(), ["SELECT id FROM t WHERE at = '2024-01-01 09:30'".into()], |_| "1".into());
        let of_times = [
            "SELECT current_date",
            "SELECT count(*) FROM t WHERE at < now()",
            "SELECT count(*) FROM (SELECT at FROM t WHERE id = 1 LIMIT 1) s WHERE now() - at > interval '30 days'",
            "SELECT at AT TIME ZONE 'America/Lima' FROM t WHERE id = 1",
            "SELECT extract(hour FROM timestamp '2024-06-01 20:00:00' AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Kabul')",
            "SELECT length(padded) + length(padded || 'x') + CAST(small * 7 AS int) FROM t WHERE id = 1",
        ];
        agrees(&source.url(), of_times.map(String::from), |query| {
            source.sql(&format!("SET timezone = 'Asia/Tokyo'; {query}"))
        });
        let native =
            "SELECT to_char(at, 'YYYY') || string_agg(lower(word), '-') OVER (ORDER BY (word, id)) FROM t WHERE id = 1";
        assert_eq!(answer(&Folder::new(), &source.url(), native), "2024b");
        masks_alike(
            &source.url(),
            "SELECT mask_uuid(key), mask_noise(big), mask_noise(free), mask_hash(word) FROM t ORDER BY id",
        );
        Folder::new()
            .veilflow(&["sql", &source.url(), "SELECT pg_read_file('PG_VERSION')"])
            .exits(2)
            .says("read a file");
        for (query, message) in [
            ("SELECT id FROM t WHERE at::date = '2024-01-01'", "AT TIME ZONE"),
            ("SELECT now()::date", "AT TIME ZONE"),
            ("SELECT current_date > '0044-03-15 BC'", "before the year 1"),
            ("SELECT id FROM t WHERE coalesce(at, at) < '2024-01-01'", "AT TIME ZONE"),
            ("SELECT greatest(at, current_date) FROM t", "AT TIME ZONE"),
            ("SELECT id FROM t WHERE at IN (SELECT current_date)", "AT TIME ZONE"),
            ("SELECT id FROM t WHERE at AT TIME ZONE 'UTC' = '2024-01-01 00:00:00+02'", "leave the offset out"),
            ("SELECT at + interval '6 months' FROM t", "AT TIME ZONE"),
            ("SELECT current_date + interval '12 hours'", "cast the date"),
            ("SELECT to_char(current_date, 'YYYY-MM')", "strftime"),
            ("SELECT extract(hour FROM now() - at) FROM t", "epoch"),
            ("SELECT id FROM t WHERE id NOT IN (SELECT free FROM t) OR id = 1", "NOT EXISTS"),
            ("SELECT id FROM t WHERE (word, id) > ('b', 1)", "compare their parts"),
            ("SELECT id FROM t EXCEPT ALL SELECT 1", "EXCEPT ALL"),
            ("SELECT id * 4000000000000000000 FROM t", "failed on a value"),
            ("SELECT sum(id + 4000000000000000000) FROM t", "failed on a value"),
        ] {
            assert!(
                Folder::new().veilflow(&["sql", &source.url(), &in_datafusion(query)]).says(message).code != Some(0),
                "{query}"
            );
        }
    }
}

mod mariadb {
    use super::*;
    use crate::systems::mysql_family::Database;

    #[test]
    fn text_is_compared_by_its_collation() {
        let source = Database::new(
            "VEILFLOW_TEST_MARIADB",
            "CREATE TABLE t (id int PRIMARY KEY, word varchar(9), size enum('s', 'm', 'l'), day date);
             INSERT INTO t VALUES (1, 'É', 'l', '2024-01-01'), (2, 'e ', 's', '2024-01-02'), (3, 'd', 'm', NULL), (4, NULL, NULL, NULL)",
        );
        let mut queries = filters_and_sorts(&[("word", "'e'"), ("size", "'m'"), ("day", "'2024-01-01 12:00'")]);
        let tests = ["length(word) = 2", "concat(word, 'x') IS NULL", "greatest(day, day) IS NULL", "log(id) > 1"];
        queries.extend(tests.map(|test| format!("SELECT id FROM t WHERE {test} ORDER BY id")));
        agrees(&source.url(), queries, |query| source.sql(query));
        let native = "SELECT date_format(day, '%M') FROM t WHERE id < 3 GROUP BY word ORDER BY 7 / 2";
        assert_eq!(answer(&Folder::new(), &source.url(), native), "January");
        masks_alike(
            &source.url(),
            "SELECT mask_hash(word), mask_date_shift(day), mask_format_preserving(id) FROM t ORDER BY size, id",
        );
        let ask = |query: &str, more: &[&str]| {
            Folder::new().veilflow(&[&["sql", &source.url(), &in_datafusion(query)], more].concat())
        };
        ask("SELECT date_format(day, '%M') FROM t", &[]).exits(2).says("another way");
        ask("SELECT substring(word, -1) FROM t", &[]).exits(2).says("`right`");
        source.sql("CREATE TABLE odd (u uuid, f float(7,2), y year)");
        ask("SELECT max(u) FROM odd", &[]).exits(2).says("cast them to text");
        ask("SELECT 1 FROM odd WHERE f = 19.99", &[]).exits(2).says("cast it to a decimal");
        ask("SELECT 1 FROM odd WHERE y = 99", &[]).exits(2).says("the whole year");
        source.sql("SET sql_mode = ''; UPDATE t SET day = '0000-00-00' WHERE id = 4");
        assert_eq!(answer(&Folder::new(), &source.url(), "SELECT min(day) FROM t"), "0000-00-00");
        ask("SELECT min(day) FROM t", &[]).says("--widen-first");
        assert!(ask("SELECT min(day) FROM t", &["--widen-first"]).exits(0).stdout.contains("0000-00-00"));
    }
}
