//! The dialects of MySQL and MariaDB.

use std::sync::LazyLock;

use veilflow_connectors::Grammar;
use veilflow_sql::TypeFamily::*;
use veilflow_sql::{
    CatalogQueries, Dialect, Expression, ForeignKeyHandling, Quoting, TypeNames, UpdateSyntax, WriteDialect,
};

/// Builds the query that lists columns. The type and default expressions differ: MySQL reports a text default without
/// quotes, and MariaDB stores JSON as text with a check constraint.
macro_rules! columns {
    ($type:literal, $default:literal) => {
        concat!(
            "SELECT '', TABLE_NAME, COLUMN_NAME, ",
            $type,
            ", IS_NULLABLE = 'YES', ",
            $default,
            ", EXTRA LIKE '%auto_increment%' OR COLUMN_DEFAULT LIKE 'nextval(%' AND DATA_TYPE LIKE '%int',
             GENERATION_EXPRESSION, COLLATION_NAME
             FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() ORDER BY ORDINAL_POSITION"
        )
    };
}

/// Builds the `sql_mode` assignment. It keeps the server's modes that affect the meaning of a flow's conditions.
macro_rules! sql_mode {
    ($modes:literal) => {
        concat!(
            "sql_mode = CONCAT_WS(',', ",
            $modes,
            ", IF(FIND_IN_SET('PIPES_AS_CONCAT', @@GLOBAL.sql_mode), 'PIPES_AS_CONCAT', NULL),
             IF(FIND_IN_SET('HIGH_NOT_PRECEDENCE', @@GLOBAL.sql_mode), 'HIGH_NOT_PRECEDENCE', NULL),
             IF(FIND_IN_SET('NO_UNSIGNED_SUBTRACTION', @@GLOBAL.sql_mode), 'NO_UNSIGNED_SUBTRACTION', NULL))"
        )
    };
}

/// The product and the server settings that affect the dialect.
#[derive(Clone, Copy)]
pub struct ServerVariant {
    pub is_mariadb: bool,
    pub is_in_utc: bool,
    pub has_ansi_quotes: bool,
    /// Whether the server rejects a table without a primary key, or generates a key for it.
    pub requires_primary_key: bool,
}

impl ServerVariant {
    pub fn dialect(self) -> &'static Dialect {
        static DIALECTS: LazyLock<[Dialect; 16]> = LazyLock::new(|| {
            std::array::from_fn(|bits| {
                let [is_mariadb, is_in_utc, has_ansi_quotes, requires_primary_key] =
                    [1, 2, 4, 8].map(|bit| bits & bit != 0);
                ServerVariant { is_mariadb, is_in_utc, has_ansi_quotes, requires_primary_key }.build()
            })
        });
        let flags = [self.requires_primary_key, self.has_ansi_quotes, self.is_in_utc, self.is_mariadb];
        &DIALECTS[flags.into_iter().fold(0, |bits, flag| 2 * bits + usize::from(flag))]
    }

    fn build(self) -> Dialect {
        let mut dialect = if self.is_mariadb { MARIADB } else { MYSQL };
        if !self.is_in_utc {
            dialect.client_zone = Some(["SET time_zone = @veilflow_zone", "SET time_zone = '+00:00'"]);
            dialect.reads = &READ_EXPRESSIONS;
        }
        if self.has_ansi_quotes {
            dialect.grammar = Grammar::Standard;
        }
        if self.requires_primary_key {
            dialect.write_dialect.hidden_key =
                ", _veilflow_key bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY";
        }
        dialect
    }
}

/// How to select the types whose plain text is not exact. A `float` is printed with only six digits. The `timestamp`
/// entry is only for sessions outside UTC, where one local time can denote two instants.
static READ_EXPRESSIONS: [(&str, Expression); 3] = [
    ("float", |value| format!("({value} + 0e0)")),
    ("bit", |value| format!("({value} + 0)")),
    ("timestamp", |value| {
        format!(
            "IF({value} = 0, CONCAT({value}), \
             CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({value}) SECOND))"
        )
    }),
];

pub const MYSQL: Dialect = Dialect {
    system: crate::SYSTEM,
    title: "MySQL",
    is_verified: true,
    grammar: Grammar::MySql,
    quoting: Quoting::Backticks,
    max_name_bytes: 64,
    names_ignore_case: true,
    has_schemas: false,
    settings: &[concat!(
        "SET time_zone = '+00:00', ",
        sql_mode!("NULL"),
        ", sql_quote_show_create = 1, autocommit = 1, completion_type = 0, sql_safe_updates = 0, sql_auto_is_null = 0,
         sql_select_limit = 18446744073709551615, max_join_size = 18446744073709551615, sql_big_selects = 1,
         lock_wait_timeout = 60, net_write_timeout = 86400, net_read_timeout = 86400, wait_timeout = 604800
         /*!80000 , max_execution_time = 0, information_schema_stats_expiry = 0 */
         /*M!100100 , max_statement_time = 0 */
         /*M!100300 , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0,
                      idle_write_transaction_timeout = 0, system_versioning_alter_history = KEEP */"
    )],
    snapshot: &[
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
        "SAVEPOINT unlocked",
    ],
    unlock: "ROLLBACK TO SAVEPOINT unlocked",
    first_rows: veilflow_sql::limit,
    id: |column| format!("CAST({column} AS SIGNED)"),
    id_lookup: Some((veilflow_sql::in_list, usize::MAX)),
    sortable: Some(|value| format!("SHA2({value}, 256)")),
    reads: READ_EXPRESSIONS.split_at(2).0,
    invalid_date: Some(|date| {
        format!("MONTH({date}) = 0 OR DAY({date}) = 0 OR DAY({date}) > DAY(LAST_DAY(CONCAT(LEFT({date}, 8), '01')))")
    }),
    text_is_verbatim: true,
    describes_queries: true,
    families: &[
        ("tinyint(1), bit(1)", Boolean),
        ("tinyint unsigned", Unsigned(8)),
        ("smallint unsigned", Unsigned(16)),
        ("mediumint unsigned, int unsigned", Unsigned(32)),
        ("bigint unsigned, bit", Unsigned(64)),
        ("mediumint", Signed(32)),
        ("year", Signed(16)),
        ("float", Float(32)),
        ("tinytext, mediumtext, longtext", Text),
        ("tinyblob, mediumblob, longblob, vector", Bytes),
        ("enum", Enum),
        ("geometry, point, linestring, polygon, multipoint, multilinestring, multipolygon", Geometry),
        ("geometrycollection, geomcollection", Geometry),
        ("inet4, inet6", IpAddress),
        ("time", Time(0)),
        ("datetime", Timestamp(0)),
        ("timestamp", Zoned(0)),
    ],
    queries: CatalogQueries {
        whoami: "SELECT CONCAT(@@server_uuid, '/', DATABASE()), DATABASE()",
        tables: "SELECT '', TABLE_NAME, CASE WHEN TABLE_TYPE = 'VIEW' THEN 'V' \
                 WHEN TABLE_TYPE = 'SYSTEM VERSIONED' THEN 'H'
                 WHEN TRANSACTIONS = 'YES' THEN 'T' ELSE 'N' END,
                 TABLE_ROWS FROM information_schema.TABLES t LEFT JOIN information_schema.ENGINES e \
                 ON e.ENGINE = t.ENGINE
                 WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE <> 'SEQUENCE'",
        columns: columns!(
            "COLUMN_TYPE",
            "IF(EXTRA LIKE '%DEFAULT_GENERATED%' OR DATA_TYPE = 'bit', COLUMN_DEFAULT,
                CONCAT('''', REPLACE(COLUMN_DEFAULT, '''', ''''''), ''''))"
        ),
        indexes: "SELECT '', TABLE_NAME, INDEX_NAME, CASE WHEN INDEX_NAME = 'PRIMARY' THEN 'P' \
                  WHEN NON_UNIQUE = 0 THEN 'U'
                  WHEN INDEX_TYPE IN ('BTREE', 'HASH') THEN 'I' ELSE 'i' END, COLUMN_NAME, COLLATION = 'D'
                  FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = DATABASE()
                  ORDER BY CAST(TABLE_NAME AS BINARY), INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX",
        foreign_keys: "SELECT k.TABLE_SCHEMA, k.TABLE_NAME, k.CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA,
                       k.REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME, UPDATE_RULE, DELETE_RULE
                       FROM (SELECT DISTINCT * FROM information_schema.KEY_COLUMN_USAGE \
                       WHERE REFERENCED_TABLE_NAME IS NOT NULL
                             AND DATABASE() IN (TABLE_SCHEMA, REFERENCED_TABLE_SCHEMA)) k
                       LEFT JOIN (SELECT DISTINCT * FROM information_schema.REFERENTIAL_CONSTRAINTS \
                       WHERE CONSTRAINT_SCHEMA = DATABASE()) r
                       ON r.CONSTRAINT_SCHEMA = k.TABLE_SCHEMA AND r.TABLE_NAME = k.TABLE_NAME \
                       AND r.CONSTRAINT_NAME = k.CONSTRAINT_NAME
                       ORDER BY 1, 2, 3, ORDINAL_POSITION",
        irreversible_deletes: Some(|table| {
            format!(
                "SELECT TRIGGER_NAME, TABLE_NAME FROM information_schema.TRIGGERS, information_schema.TABLES
                          WHERE TRIGGER_SCHEMA = DATABASE() AND EVENT_OBJECT_TABLE = {table} \
                          AND EVENT_MANIPULATION = 'DELETE'
                          AND TABLE_SCHEMA = DATABASE() AND ENGINE IN ('MyISAM', 'Aria', 'MEMORY', 'MRG_MyISAM')
                          AND LOWER(ACTION_STATEMENT) LIKE CONCAT('%delete%', LOWER(TABLE_NAME), '%')"
            )
        }),
        deleted_rows: "SHOW SESSION STATUS LIKE 'Handler_delete'",
        ..CatalogQueries::NONE
    },
    types: TypeNames {
        boolean: "tinyint(1)",
        signed: ["tinyint", "smallint", "int", "bigint"],
        unsigned: Some(["tinyint unsigned", "smallint unsigned", "int unsigned", "bigint unsigned"]),
        floats: ["float", "double"],
        decimal: (|precision, scale| format!("decimal({precision},{scale})"), 65, 30),
        numeric: "decimal(65,30)",
        varchar: (|chars| format!("varchar({chars})"), 4000),
        max_row_chars: 15_000,
        // JSON is stored as text too, because MySQL's `json` would reorder keys and round numbers.
        text: "longtext",
        exact_collation: " COLLATE utf8mb4_0900_bin",
        bytes: "longblob",
        date: "date",
        time: Some(|digits| format!("time({digits})")),
        // MySQL's `timestamp` ends in 2038.
        timestamp: |digits| format!("datetime({digits})"),
        large_default: Some(|text| format!("({text})")),
        now: |digits, _| format!("CURRENT_TIMESTAMP({digits})"),
        // Without `explicit_defaults_for_timestamp`, a `timestamp` is NOT NULL unless it is declared NULL.
        nullable: " NULL",
        ..TypeNames::STANDARD
    },
    write_dialect: WriteDialect {
        settings: &[concat!(
            "SET foreign_key_checks = 0, unique_checks = 1, collation_connection = utf8mb4_general_ci, ",
            sql_mode!("'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ALLOW_INVALID_DATES'")
        )],
        lock: Some("SELECT GET_LOCK(CONCAT('veilflow', SHA2(DATABASE(), 224)), 0)"),
        lock_timeout: Some(|seconds, _| {
            format!("SET lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
        }),
        create_schema: None,
        rename: |dialect, from, to| format!("RENAME TABLE {} TO {}", dialect.qualify(from), dialect.qualify(to)),
        create_table: |table, columns| {
            format!("CREATE TABLE {table} ({columns}) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4")
        },
        key_first: true,
        index_names_are_local: true,
        keys: ForeignKeyHandling::OffForSession("SET foreign_key_checks = 1, @veilflow_loads = NULL"),
        actions: [&["CASCADE", "SET NULL", "RESTRICT"]; 2],
        identity: Some("AUTO_INCREMENT"),
        restart: Some(|_, table, _, next| format!("ALTER TABLE {table} AUTO_INCREMENT = {next}")),
        muted_triggers: Some(veilflow_sql::TriggerMuting {
            guard: crate::triggers::guard,
            mute: "SET @veilflow_loads = 1",
        }),
        update: UpdateSyntax::Join,
        same: |left, right| format!("({left} <=> {right} AND CAST({left} AS BINARY) <=> CAST({right} AS BINARY))"),
        isolation: "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        ..WriteDialect::STANDARD
    },
    ..Dialect::STANDARD
};

pub const MARIADB: Dialect = Dialect {
    title: "MariaDB",
    address_parts: 2,
    queries: CatalogQueries {
        whoami: "SELECT CONCAT_WS('/', @@hostname, @@port, @@datadir, DATABASE()), DATABASE()",
        counted_twice: Some(|table| {
            format!(
                "SELECT ROW_COUNT() FROM information_schema.TABLES
                        WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {table} \
                        AND CREATE_OPTIONS LIKE '%partitioned%'"
            )
        }),
        instance: "SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_VARIABLES WHERE VARIABLE_NAME = 'SERVER_UID'",
        columns: columns!(
            "IF((TABLE_NAME, CONCAT('json_valid(`', COLUMN_NAME, '`)')) IN (SELECT DISTINCT TABLE_NAME, CHECK_CLAUSE
                FROM information_schema.CHECK_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE()) \
                AND DATA_TYPE = 'longtext',
                'json', COLUMN_TYPE)",
            "COLUMN_DEFAULT"
        ),
        ..MYSQL.queries
    },
    types: TypeNames { exact_collation: " COLLATE utf8mb4_nopad_bin", ..MYSQL.types },
    // RESTRICT is MariaDB's default, and becomes NO ACTION if it is stated explicitly.
    write_dialect: WriteDialect {
        actions: [&["CASCADE", "SET NULL", "NO ACTION"]; 2],
        recompute: |table, _| format!("ALTER TABLE {table} FORCE, ALGORITHM = COPY"),
        has_ambiguous_local_times: false,
        check_names_are_local: true,
        delete_history: Some(|table| format!("DELETE HISTORY FROM {table}")),
        advance_sequence: Some(|sequence, value, is_used| {
            format!("DO SETVAL({sequence}, {value}, {})", u8::from(is_used))
        }),
        ..MYSQL.write_dialect
    },
    ..MYSQL
};
