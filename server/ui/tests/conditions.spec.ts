import { expect, test } from "@playwright/test";
import type { Column } from "../src/api/catalog";
import { type Conditions, fromSql, OPERATORS, toSql } from "../src/filter/conditions";
import { Database } from "./servers";

const COLUMNS = [
  { name: "order", type_name: "VARCHAR" },
  { name: "n", type_name: "INTEGER" },
] as Column[];

test("every operator gives SQL that PostgreSQL takes, and that is read back", () => {
  const queries = OPERATORS.map((operator) => {
    const values = ["it's 5%_\\ AND x", "z"].slice(0, { none: 0, one: 1, two: 2, many: 2 }[operator.arity]);
    const conditions: Conditions = {
      joiner: "OR",
      clauses: [
        { column: "order", operator, values },
        { column: "n", operator: OPERATORS[0], values: ["-1"] },
      ],
    };
    const sql = toSql(conditions, COLUMNS);
    expect(fromSql(sql, COLUMNS)).toEqual(conditions);
    return `SELECT '${operator.name}' FROM t WHERE ${sql};`;
  });
  const database = new Database(String.raw`CREATE TABLE t AS SELECT 'it''s 5%_\ AND x' AS "order", 1 AS n`);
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

test("SQL that the builder would change stays free SQL", () => {
  for (const sql of [
    "n = 1 AND n = 2 OR n = 3",
    "n = 1 -- why",
    "other = 1",
    "lower(\"order\") = 'a'",
    "n IN (SELECT 1)",
  ]) {
    expect(fromSql(sql, COLUMNS)).toBeUndefined();
  }
});
