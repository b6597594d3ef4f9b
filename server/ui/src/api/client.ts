import { QueryClient, useMutation } from "@tanstack/react-query";
import createClient from "openapi-fetch";
import { useRef } from "react";
import type { components, paths } from "./schema";
import { ApiError, authorisedFetch, BASE } from "./session";

type Routes = { [Path in keyof paths as Path extends `${typeof BASE}${infer Rest}` ? Rest : never]: paths[Path] };

export type Schemas = components["schemas"];
export type ResultOf<Load extends (...args: never[]) => unknown> = Awaited<ReturnType<Load>>;

export const api = createClient<Routes>({ baseUrl: BASE, fetch: authorisedFetch });

/** Query parameters that fetch a whole list in one request. */
export const ALL_ITEMS = { limit: 100_000 };

export const byId = (id: string) => ({ params: { path: { id } } });

/** Extracts the payload from the API's `requestObj` envelope. */
export async function unwrap<T>(call: Promise<{ data?: { requestObj: T } }>) {
  const { data } = await call;
  if (!data) throw new Error("the server's response is empty");
  return data.requestObj;
}

export const unwrapList = async <T>(call: Promise<{ data?: { requestObj: { resources: T[] } } }>) =>
  (await unwrap(call)).resources;

/** A bulk delete returns a success status even if some items were not deleted. This throws in that case. */
export async function ensureAllDeleted(call: Promise<{ data?: Schemas["Done"] }>) {
  const reason = (await call).data?.errors?.[0]?.reason;
  if (reason) throw new Error(reason);
}

export const queryClient = new QueryClient({
  defaultOptions: {
    // Reading rows is audited and puts load on the source, so queries are not retried or refetched on focus.
    queries: { retry: false, refetchOnWindowFocus: false, networkMode: "always" },
    mutations: { networkMode: "always" },
  },
});

/**
 * Runs a mutation, then invalidates every query whose key starts with an entry of `invalidates`. A conflict invalidates
 * them too, because it means that the page is out of date.
 */
export function useAction<Input = void, Result = unknown>(
  mutationFn: (input: Input) => Promise<Result>,
  invalidates: string[] = [],
  onSuccess?: (response: Result) => unknown,
) {
  const pendingInputs = useRef(new Set<Input>());
  const invalidate = () => Promise.all(invalidates.map((key) => queryClient.invalidateQueries({ queryKey: [key] })));
  const mutation = useMutation({
    mutationFn,
    onSuccess: async (response) => {
      await invalidate();
      await onSuccess?.(response);
    },
    onError: (error) => (error instanceof ApiError && error.status === 409 ? invalidate() : undefined),
    onSettled: (_result, _error, input) => void pendingInputs.current.delete(input),
  });
  // `isPending` disables a button only at the next render, which is too late for a double click.
  const mutate = (input: Input, options?: { onSuccess: () => void }) => {
    if (pendingInputs.current.has(input)) return;
    pendingInputs.current.add(input);
    mutation.mutate(input, options);
  };
  return { ...mutation, mutate };
}
