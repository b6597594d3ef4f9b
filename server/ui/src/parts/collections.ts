export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const isEqual = (a: unknown, b: unknown) => JSON.stringify(a) === JSON.stringify(b);

/** Normalises a value to a list, because a flow may give a single item where a list is expected. */
export const toList = <T>(value: T | T[] | null | undefined): T[] =>
  value == null ? [] : Array.isArray(value) ? value : [value];

export const without = <T>(record: Record<string, T>, ...keys: string[]) =>
  Object.fromEntries(Object.entries(record).filter(([key]) => !keys.includes(key)));

/** Drops null, undefined, empty strings and empty lists, so that a flow contains only what the user set. */
export function compact<T extends object>(record: T) {
  const isSet = (value: unknown) => value != null && value !== "" && !(Array.isArray(value) && value.length === 0);
  return Object.fromEntries(Object.entries(record).filter(([, value]) => isSet(value))) as T;
}

export function toggled(list: string[], items: string[], isChecked: boolean) {
  const changed = new Set(items);
  return isChecked ? [...new Set([...list, ...items])] : list.filter((item) => !changed.has(item));
}

export const sum = <T>(items: T[], getValue: (item: T) => number) =>
  items.reduce((total, item) => total + getValue(item), 0);

/** Parses the value of a number input. Returns undefined if it is empty or not a number. */
export const parseNumber = (value: string | number) =>
  value === "" || Number.isNaN(Number(value)) ? undefined : Number(value);
