import { useState } from "react";

/** Holds a form's values. */
export function useFields<Values extends object>(initial: Values) {
  const [values, setValues] = useState(initial);
  return bindFields(values, (change) => setValues((old) => ({ ...old, ...change })));
}

/** `text` and `flag` return the props that bind an input to one field. */
export function bindFields<Values extends object>(values: Values, set: (change: Partial<Values>) => void) {
  const setField = (name: keyof Values, value: unknown) => set({ [name]: value } as Partial<Values>);
  return {
    values,
    set,
    text: (name: keyof Values) => ({
      value: String(values[name] ?? ""),
      onChange: (event: { target: { value: string } }) => setField(name, event.target.value),
    }),
    flag: (name: keyof Values) => ({
      checked: Boolean(values[name]),
      onChange: (event: { target: { checked: boolean } }) => setField(name, event.target.checked),
    }),
  };
}
