// A flow file, as far as the forms edit it. They pass all other keys on as they are.

import { isRecord, listOf } from "../parts/collections";

export interface Start {
  where?: string;
  percent?: number | string;
  limit?: number;
  every?: number;
  group?: { by?: string; groups?: number; rows?: number };
}

export interface Relationship {
  child: string;
  parent?: string;
  when?: string;
  children?: string;
  parents?: string;
  limit?: number;
}

export interface Access {
  tables?: string[];
  skip?: string[];
  empty?: string[];
  reference?: string[];
  exclude?: string[];
  start?: Record<string, Start | null>;
  filter?: Record<string, string>;
  columns?: Record<string, string[]>;
  relationships?: Relationship[];
  exclude_columns_on_create?: boolean | string[];
}

export type Case = { policy: string; when?: string } & Record<string, unknown>;
export type Rule = string | Case | (string | Case)[];
export type End = { url: string } & Record<string, unknown>;

export interface Flow {
  name?: string;
  source?: string | End;
  access?: Access;
  formats?: Record<string, unknown>;
  mask?: Record<string, Rule> | null;
  unlisted?: string;
  target?: string | End | (string | End)[];
  after_archive?: string;
  replicate?: unknown;
}

/** Of the editors that take a whole flow, and give back the keys that they changed. */
export interface EditorProps {
  flow: Flow;
  onApply: (changes: Flow) => void;
  onClose: () => void;
}

// The text may be half written, so nothing below trusts its shape.

export const recordOf = <T>(value: Record<string, T> | null | undefined) =>
  (isRecord(value) ? value : {}) as Record<string, T>;

export const endOf = (end: string | End | undefined): End =>
  isRecord(end) ? { ...end, url: String(end.url ?? "") } : { url: String(end ?? "") };

export const shortEnd = (end: End) => (Object.keys(end).length === 1 ? end.url : end);

export const targetsOf = (flow: Flow) => listOf(flow.target).map(endOf);

export function accessOf(flow: Flow): Access {
  const access: Access = isRecord(flow.access) ? flow.access : {};
  const names = (list: string[] | undefined) => (list == null ? undefined : listOf(list).map(String));
  return {
    ...access,
    tables: names(access.tables),
    skip: names(access.skip),
    empty: names(access.empty),
    reference: names(access.reference),
    exclude: names(access.exclude),
    relationships:
      access.relationships && listOf(access.relationships).filter((line) => typeof line?.child === "string"),
  };
}

export const casesOf = (rule: Rule | undefined): Case[] =>
  listOf(rule).map((one) => (isRecord(one) ? { ...one, policy: String(one.policy) } : { policy: String(one) }));

export function ruleOf(cases: Case[]): Rule {
  const short = cases.map((one) => (Object.keys(one).length === 1 ? one.policy : one));
  return short.length === 1 && short[0] ? short[0] : short;
}

export const MODES = {
  create: "Create: refuses a table that holds rows",
  replace: "Replace: the tables then hold only these rows",
  append: "Append: inserts new keys, and skips the others",
  merge: "Merge: inserts new keys, and updates the others",
  update: "Update: only updates the keys that are there",
};
