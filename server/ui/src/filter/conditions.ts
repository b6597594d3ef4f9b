// The filter builder's model of conditions, and its conversion to and from SQL.

import type { Column } from "../api/catalog";
import { quoted, unquoted } from "../parts/quotes";
import type { Dialect } from "./dialects";

type Arity = "none" | "one" | "two" | "many";

/** `wildcards` holds the prefix and suffix that turn the value into a LIKE pattern. */
const OPERATOR_LIST: [name: string, sql: string, arity: Arity, wildcards?: [string, string]][] = [
  ["equals", "=", "one"],
  ["does not equal", "<>", "one"],
  ["is less than", "<", "one"],
  ["is at most", "<=", "one"],
  ["is greater than", ">", "one"],
  ["is at least", ">=", "one"],
  ["is between", "BETWEEN", "two"],
  ["is not between", "NOT BETWEEN", "two"],
  ["is one of", "IN", "many"],
  ["is none of", "NOT IN", "many"],
  ["contains", "LIKE", "one", ["%", "%"]],
  ["does not contain", "NOT LIKE", "one", ["%", "%"]],
  ["starts with", "LIKE", "one", ["", "%"]],
  ["ends with", "LIKE", "one", ["%", ""]],
  ["is like", "LIKE", "one"],
  ["is not like", "NOT LIKE", "one"],
  ["is null", "IS NULL", "none"],
  ["is not null", "IS NOT NULL", "none"],
];

export const OPERATORS = OPERATOR_LIST.map(([name, sql, arity, wildcards]) => ({ name, sql, arity, wildcards }));
export type Operator = (typeof OPERATORS)[number];
export const EQUALS = OPERATORS[0] as Operator;

export interface Clause {
  column: string;
  operator: Operator;
  values: string[];
}
export interface Conditions {
  joiner: "AND" | "OR";
  clauses: Clause[];
}
export const NO_CONDITIONS: Conditions = { joiner: "AND", clauses: [] };

export type ValueKind = "number" | "boolean" | "date" | "time" | "timestamp" | "text";

export function kindOf(column: Column | undefined): ValueKind {
  const type = column?.type_name.toLowerCase() ?? "";
  if (/int|real|double|decimal|numeric/.test(type)) return "number";
  return (["boolean", "date", "time", "timestamp"] as const).find((kind) => kind === type) ?? "text";
}

export const isNumeral = (text: string) => /^-?\d+(\.\d+)?$/.test(text);

export function isComplete({ operator: { arity }, values }: Clause) {
  const requiredCount = { none: 0, one: 1, many: 1, two: 2 }[arity];
  return values.filter(Boolean).length >= requiredCount;
}

const RESERVED =
  /^(all|and|any|as|between|by|case|check|column|current_\w+|date|default|desc|end|false|from|group|in|index|interval|is|key|like|limit|localtime|localtimestamp|not|null|offset|on|or|order|references|select|session_user|table|time|timestamp|to|true|user|values|when|where)$/i;
/** A plain name is left bare, in any case. The server finds its column, and quotes it in the source's dialect. */
const identifier = (name: string, { nameQuote }: Dialect) =>
  /^[a-z_]\w*$/i.test(name) && !RESERVED.test(name) ? name : quoted(name, nameQuote);

const operandsOf = ({ operator: { wildcards }, values }: Clause) =>
  wildcards ? values.map((value) => wildcards[0] + value.replace(/[\\%_]/g, "\\$&") + wildcards[1]) : values;

function clauseSql(clause: Clause, columns: Column[], dialect: Dialect) {
  const { column, operator, values } = clause;
  const kind = kindOf(columns.find((candidate) => candidate.name === column));
  const isUnquoted = (value: string) =>
    kind === "number" ? isNumeral(value) : kind === "boolean" && /^(true|false)$/.test(value);
  const literals = operandsOf(clause).map((value) => (isUnquoted(value) ? value : dialect.toLiteral(value)));
  const operand = { none: "", one: literals[0], two: literals.join(" AND "), many: `(${literals.join(", ")})` }[
    operator.arity
  ];
  const escape = operator.wildcards && /[\\%_]/.test(values[0] ?? "") ? dialect.likeEscape : "";
  return [identifier(column, dialect), operator.sql, operand, escape].filter(Boolean).join(" ");
}

export const toSql = ({ joiner, clauses }: Conditions, columns: Column[], dialect: Dialect) =>
  clauses
    .filter(isComplete)
    .map((clause) => clauseSql(clause, columns, dialect))
    .join(` ${joiner} `);

/** Converts conditions to the structured filter that the API accepts for browsing rows. */
export const toStructured = ({ joiner, clauses }: Conditions) => ({
  condition: joiner,
  clauses: clauses.filter(isComplete).map((clause) => ({
    column_name: clause.column,
    operator: clause.operator.sql,
    value: operandsOf(clause).map((value) => quoted(value, "'")),
  })),
});

const LITERAL = String.raw`(?:'(?:[^']|'')*'|-?[\d.]+|true|false)`;
const NAME = /\w+|"(?:[^"]|"")+"|`(?:[^`]|``)+`/.source;
const CLAUSE = new RegExp(
  String.raw`(${NAME}) (IS (?:NOT )?NULL|(?:NOT )?(?:BETWEEN|IN|LIKE)|<>|[<>]=?|=)` +
    String.raw`(?: (\(${LITERAL}(?:, ${LITERAL})*\)|${LITERAL}(?: AND ${LITERAL})?))?(?: ESCAPE '\\')?(?: (AND|OR) |$)`,
  "gy",
);

/** Parses SQL into conditions. Returns undefined unless `toSql` would reproduce the SQL exactly. */
export function fromSql(sql: string, columns: Column[], dialect: Dialect): Conditions | undefined {
  const conditions: Conditions = { joiner: "AND", clauses: [] };
  for (const [matched, name = "", operatorSql, operand = "", joiner] of sql.matchAll(CLAUSE)) {
    const column = unquoted(name, dialect.nameQuote);
    const values = (operand.match(new RegExp(LITERAL, "g")) ?? []).map(dialect.fromLiteral);
    const stripWildcards = ([before, after]: [string, string]) =>
      values.map((value) => value.slice(before.length, value.length - after.length).replace(/\\(.)/g, "$1"));
    const clause = OPERATORS.filter((operator) => operator.sql === operatorSql)
      .map((operator) => ({
        column,
        operator,
        values: operator.wildcards ? stripWildcards(operator.wildcards) : values,
      }))
      .find((candidate) => isComplete(candidate) && matched.startsWith(clauseSql(candidate, columns, dialect)));
    if (!clause || !columns.some((candidate) => candidate.name === column)) return undefined;
    conditions.clauses.push(clause);
    if (joiner === "OR") conditions.joiner = joiner;
  }
  return toSql(conditions, columns, dialect) === sql ? conditions : undefined;
}
