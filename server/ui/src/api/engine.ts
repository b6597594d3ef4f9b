// Types for the engine's results, which the OpenAPI document describes only as untyped JSON.

type OptionType =
  | "flag"
  | "number"
  | "text"
  | "name"
  | "text_list"
  | "column"
  | "rules"
  | "format"
  | { integer: { min: number; max: number } }
  | { choice: string[] };

export interface PolicyOption {
  name: string;
  accepts: OptionType;
  summary: string;
}

export interface Policy {
  name: string;
  summary: string;
  kinds: string[];
  one_to_one: boolean;
  options: PolicyOption[];
  example: { value: string; options: string };
}

export interface ConnectionProperty {
  name: string;
  label: string;
  hint?: string | null;
  example?: string | null;
  is_required?: boolean;
  is_secret?: boolean;
  is_long?: boolean;
  is_advanced?: boolean;
}

export interface ConnectionType {
  /** The usual name, followed by its aliases. */
  names: [string, ...string[]];
  label: string;
  group: string;
  has_tls: boolean;
  properties: ConnectionProperty[][];
}

interface Arrow {
  child: string;
  parent: string;
  columns: string;
  brings_parent: boolean;
}

export interface Graph {
  tables: { name: string; labels: string[] }[];
  arrows: Arrow[];
}

interface Counts {
  tables: { name: string; selected: number; required: number; removed: number; is_reference: boolean }[];
  relationships: { child: string; parent: string; selected: number; required: number }[];
}

interface ColumnReport {
  name: string;
  type: string;
  treatment: string;
  rule?: string;
  follows?: string;
  invalid?: number;
}

interface TableReport {
  name: string;
  destination: string;
  estimated_rows: number;
  rows: number | null;
  inserted?: number;
  updated?: number;
  skipped?: number;
  columns: ColumnReport[];
}

export interface SchemaChange {
  action: "add" | "drop" | "rebuild" | "alter";
  object: string;
  reasons: string[];
}

export interface LeakScan {
  values: number;
  columns_searched: number;
  leaks: { column: string; origin: string; count: number; is_kept: boolean }[];
}

export interface Report {
  flow_hash: string;
  key_fingerprint: string | null;
  source: string;
  is_subset: boolean;
  /** `schema_changes` is missing from reports written by older versions. */
  targets: { target: string; mode: string; committed: boolean; schema_changes?: SchemaChange[] }[];
  tables: TableReport[];
  counts?: Counts;
  verification?: {
    passed: boolean;
    tables: { name: string; differences: string[] }[];
    unchecked: string[];
    leak_scan?: LeakScan | null;
  };
  findings: { severity: "warning" | "error"; message: string; help: string }[];
  deletion?: DeletionReceipt;
}

export interface DeletionReceipt {
  status: "done" | "counted";
  source: string;
  tables: {
    name: string;
    selected: number;
    deleted: number;
    not_found: number;
    changed: number;
    /** This count is missing from receipts written by older versions. */
    parent_changed?: number;
    still_referenced: number;
  }[];
}

export interface Difference {
  kind: string;
  key: [string, string | null][];
  cells: [string, string | null, string | null][];
}

export interface TableComparison {
  name: string;
  is_equal: boolean;
  key: string[];
  rows_in_a: number;
  rows_in_b: number;
  equal: number;
  changed: number;
  only_in_a: number;
  only_in_b: number;
  duplicate_keys: number;
  changed_columns: [string, number][];
  schema_differences: string[];
  examples: Difference[];
}

export interface ReplicaStatus {
  position: string;
  changes: number;
  loaded_rows: number;
  lag_ms: number;
}
