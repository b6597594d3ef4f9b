export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** A flow may have one item in place of a list. */
export const toList = <T>(value: T | T[] | null | undefined): T[] =>
  value == null ? [] : Array.isArray(value) ? value : [value];

export const without = <T>(record: Record<string, T>, ...keys: string[]) =>
  Object.fromEntries(Object.entries(record).filter(([key]) => !keys.includes(key)));

/** Leaves out what is unset or an empty text or list, so that a flow holds only what was chosen. */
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

/** What a number field holds, if anything. */
export const parseNumber = (value: string | number) =>
  value === "" || Number.isNaN(Number(value)) ? undefined : Number(value);
