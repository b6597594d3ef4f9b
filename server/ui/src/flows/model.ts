// Types for the parts of a flow file that the forms edit. The forms preserve all other keys.

import { isRecord, toList } from "../parts/collections";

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

export type RuleCase = { policy: string; when?: string } & Record<string, unknown>;
export type Rule = string | RuleCase | (string | RuleCase)[];
export type Endpoint = { url: string } & Record<string, unknown>;

export interface Replication {
  on_schema_change?: string;
  on_error?: string;
  interval?: string;
}

export interface Flow {
  name?: string;
  source?: string | Endpoint;
  access?: Access;
  formats?: Record<string, unknown>;
  mask?: Record<string, Rule> | null;
  unlisted?: string;
  target?: string | Endpoint | (string | Endpoint)[];
  after_archive?: string;
  replicate?: Replication | null;
}

/** The keys of a flow, in the order in which the forms write them. */
export const FLOW_KEYS = [
  "name",
  "source",
  "access",
  "formats",
  "mask",
  "unlisted",
  "target",
  "after_archive",
  "replicate",
];

/** The props of an editor that receives the whole flow and returns only the keys that it changed. */
export interface EditorProps {
  flow: Flow;
  onApply: (changes: Flow) => void;
  onClose: () => void;
}

// The YAML may be incomplete, so the functions below do not assume that it matches these types.

export const toRecord = <T>(value: Record<string, T> | null | undefined) =>
  (isRecord(value) ? value : {}) as Record<string, T>;

export const toEndpoint = (endpoint: string | Endpoint | undefined): Endpoint =>
  isRecord(endpoint) ? { ...endpoint, url: String(endpoint.url ?? "") } : { url: String(endpoint ?? "") };

export const toShorthand = (endpoint: Endpoint) => (Object.keys(endpoint).length === 1 ? endpoint.url : endpoint);

export const targetsOf = (flow: Flow) => toList(flow.target).map(toEndpoint);

export function accessOf(flow: Flow): Access {
  const access: Access = isRecord(flow.access) ? flow.access : {};
  const names = (list: string[] | undefined) => (list == null ? undefined : toList(list).map(String));
  return {
    ...access,
    tables: names(access.tables),
    skip: names(access.skip),
    empty: names(access.empty),
    reference: names(access.reference),
    exclude: names(access.exclude),
    relationships:
      access.relationships &&
      toList(access.relationships).filter((relationship) => typeof relationship?.child === "string"),
  };
}

export const casesOf = (rule: Rule | undefined): RuleCase[] =>
  toList(rule).map((ruleCase) =>
    isRecord(ruleCase) ? { ...ruleCase, policy: String(ruleCase.policy) } : { policy: String(ruleCase) },
  );

export function ruleOf(cases: RuleCase[]): Rule {
  const short = cases.map((ruleCase) => (Object.keys(ruleCase).length === 1 ? ruleCase.policy : ruleCase));
  return short.length === 1 && short[0] ? short[0] : short;
}

export const MODES = {
  create: "Create: fails if a table already has rows",
  replace: "Replace: replaces all rows in the tables",
  append: "Append: inserts rows with new keys, and skips the rest",
  merge: "Merge: inserts rows with new keys, and updates the rest",
  update: "Update: only updates rows whose keys already exist",
};
