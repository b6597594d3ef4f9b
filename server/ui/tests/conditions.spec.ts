import { expect, test } from "@playwright/test";
import type { Column } from "../src/api/catalog";
import { type Conditions, fromSql, OPERATORS, toSql } from "../src/filter/conditions";
import { MYSQL, STANDARD } from "../src/filter/dialects";
import { Database, MariaDatabase } from "./servers";

const COLUMNS = [
  { name: "order", type_name: "VARCHAR" },
  { name: "n", type_name: "INTEGER" },
] as Column[];

const SYSTEMS = [
  { name: "PostgreSQL", System: Database, dialect: STANDARD },
  { name: "MariaDB", System: MariaDatabase, dialect: MYSQL },
];

for (const { name, System, dialect } of SYSTEMS) {
  test(`every operator gives SQL that ${name} takes, and that is read back`, () => {
    const queries = OPERATORS.map((operator) => {
      const values = ["it's 5%_\\ AND x", "z"].slice(0, { none: 0, one: 1, two: 2, many: 2 }[operator.arity]);
      const conditions: Conditions = {
        joiner: "OR",
        clauses: [
          { column: "order", operator, values },
          { column: "n", operator: OPERATORS[0], values: ["-1"] },
        ],
      };
      const sql = toSql(conditions, COLUMNS, dialect);
      expect(fromSql(sql, COLUMNS, dialect)).toEqual(conditions);
      return `SELECT '${operator.name}' FROM t WHERE ${sql};`;
    });
    const database = new System(
      `CREATE TABLE t AS SELECT concat('it''s 5%_', chr(92), ' AND x') AS "order", 1 AS n`.replaceAll(
        '"',
        dialect.nameQuote,
      ),
    );
    expect(database.sql(queries.join("")).split("\n")).toEqual([
      "equals",
      "is at most",
      "is at least",
      "is between",
      "is one of",
      "contains",
      "starts with",
      "ends with",
      "is like",
      "is not null",
    ]);
  });
}

test("SQL that the builder would change stays free SQL", () => {
  for (const sql of [
    "n = 1 AND n = 2 OR n = 3",
    "n = 1 -- why",
    "other = 1",
    "lower(\"order\") = 'a'",
    "n IN (SELECT 1)",
  ]) {
    expect(fromSql(sql, COLUMNS, STANDARD)).toBeUndefined();
  }
});
