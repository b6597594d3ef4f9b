import type { Access } from "../flows/model";
import { accessOnlyFlow, usePlan } from "../flows/plan";
import { compact } from "../parts/collections";
import { type StepProps, withoutDanglingEntries } from "./definition";

/** Fetches the relationships among the tables in `scope`, and which tables the base tables reach. It reads no rows. */
export function useSourceGraph({ flow, catalog, access }: StepProps, scope: Access) {
  const { start, reference, relationships } = withoutDanglingEntries(catalog, access);
  const bases = start && Object.fromEntries(Object.keys(start).map((name) => [name, {}]));
  return usePlan(accessOnlyFlow(flow, compact({ ...scope, start: bases, reference, relationships })), {
    source_only: true,
  });
}
