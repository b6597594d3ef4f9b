import { QueryClient, useMutation } from "@tanstack/react-query";
import createClient from "openapi-fetch";
import type { components, paths } from "./schema";
import { authorisedFetch, BASE } from "./session";

type Routes = { [Path in keyof paths as Path extends `${typeof BASE}${infer Rest}` ? Rest : never]: paths[Path] };

export type Schemas = components["schemas"];
export type ResultOf<Load extends (...args: never[]) => unknown> = Awaited<ReturnType<Load>>;

export const api = createClient<Routes>({ baseUrl: BASE, fetch: authorisedFetch });

/** The query for a list that is shown whole. */
export const ALL_ITEMS = { limit: 100_000 };

export const byId = (id: string) => ({ params: { path: { id } } });

/** Takes a result out of its envelope. */
export async function unwrap<T>(call: Promise<{ data?: { requestObj: T } }>) {
  const { data } = await call;
  if (!data) throw new Error("the server's answer is empty");
  return data.requestObj;
}

export const unwrapList = async <T>(call: Promise<{ data?: { requestObj: { resources: T[] } } }>) =>
  (await unwrap(call)).resources;

/** Deleting by a list of ids answers with a success even if some of them stay. */
export async function ensureAllDeleted(call: Promise<{ data?: Schemas["Done"] }>) {
  const reason = (await call).data?.errors?.[0]?.reason;
  if (reason) throw new Error(reason);
}

export const queryClient = new QueryClient({
  defaultOptions: {
    // Reading rows is audited and loads the source, so nothing is read again unasked.
    queries: { retry: false, refetchOnWindowFocus: false, networkMode: "always" },
    mutations: { networkMode: "always" },
  },
});

/** A change on the server, after which the queries whose keys start with one of `stale` are read again. */
export function useAction<Input = void, Result = unknown>(
  mutationFn: (input: Input) => Promise<Result>,
  invalidates: string[] = [],
  onSuccess?: (response: Result) => unknown,
) {
  return useMutation({
    mutationFn: mutationFn,
    onSuccess: async (response) => {
      await Promise.all(invalidates.map((key) => queryClient.invalidateQueries({ queryKey: [key] })));
      await onSuccess?.(response);
    },
  });
}
