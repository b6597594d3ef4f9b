import { useState } from "react";
import { isEqual } from "./collections";

/**
 * Edits a map as a list of entries. While a key is typed it may be empty, or equal another one. Such an entry stays in
 * the list but out of the map, so that it cannot overwrite the other.
 */
export function useEntries<Value>(record: Record<string, Value>, onChange: (record?: Record<string, Value>) => void) {
  type Entries = [string, Value][];
  const isFirst = (list: Entries, index: number) => list.findIndex(([key]) => key === list[index]?.[0]) === index;
  const recordOf = (list: Entries) => Object.fromEntries(list.filter(([key], index) => key && isFirst(list, index)));
  const [typed, setTyped] = useState<Entries>([]);
  const entries = isEqual(recordOf(typed), record) ? typed : Object.entries(record);
  return {
    entries,
    isRepeated: (index: number) => !!entries[index]?.[0] && !isFirst(entries, index),
    setEntries(next: Entries) {
      const nextRecord = recordOf(next);
      setTyped(next);
      onChange(Object.keys(nextRecord).length ? nextRecord : undefined);
    },
  };
}
