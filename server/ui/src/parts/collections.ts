export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** A flow may have one item in place of a list. */
export const listOf = <T>(value: T | T[] | null | undefined): T[] =>
  value == null ? [] : Array.isArray(value) ? value : [value];

export const without = <T>(record: Record<string, T>, ...keys: string[]) =>
  Object.fromEntries(Object.entries(record).filter(([key]) => !keys.includes(key)));

/** Leaves out what is unset or an empty text or list, so that a flow holds only what was chosen. */
export function compact<T extends object>(record: T) {
  const isSet = (value: unknown) => value != null && value !== "" && !(Array.isArray(value) && value.length === 0);
  return Object.fromEntries(Object.entries(record).filter(([, value]) => isSet(value))) as T;
}

export function toggled(list: string[], items: string[], isOn: boolean) {
  const changed = new Set(items);
  return isOn ? [...new Set([...list, ...items])] : list.filter((item) => !changed.has(item));
}

export const sum = <T>(items: T[], of: (item: T) => number) => items.reduce((total, item) => total + of(item), 0);

/** What a number field holds, if anything. */
export const numberOf = (value: string | number) =>
  value === "" || Number.isNaN(Number(value)) ? undefined : Number(value);
