import { useState } from "react";
import { useLocation } from "react-router";
import { useAccount } from "../api/queries";
import { bindFields } from "./useFields";

/**
 * State that belongs to an entry of the browser's history, so that it survives Back and a reload. It is not in the URL,
 * because a filter may hold personal data.
 */
export function useKeptState<Value>(name: string, initial: Value) {
  const { key, pathname, search } = useLocation();
  const storageKey = `veilflow-view ${useAccount().data?.sub} ${key} ${pathname}${search} ${name}`;
  const load = () => ({
    storageKey,
    value: (JSON.parse(sessionStorage.getItem(storageKey) ?? "null") ?? initial) as Value,
  });
  const [state, setState] = useState(load);
  if (state.storageKey !== storageKey) setState(load());
  const setValue = (value: Value) => {
    sessionStorage.setItem(storageKey, JSON.stringify(value ?? null));
    setState({ storageKey, value });
  };
  return [state.value, setValue] as const;
}

/** Like `useFields`, for the filters of a page. */
export function useKeptFields<Values extends object>(name: string, initial: Values) {
  const [values, setValues] = useKeptState(name, initial);
  return bindFields(values, (change) => setValues({ ...values, ...change }));
}
