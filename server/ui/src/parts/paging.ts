// Loads a long list from the server page by page, as rows scroll into view.

import { useDebouncedValue } from "@mantine/hooks";
import { queryOptions, useQueries } from "@tanstack/react-query";
import { queryClient } from "../api/client";

export const PAGE_SIZE = 200;
/** This delay avoids loading pages that the user only drags the scroll bar past. */
const SCROLL_DEBOUNCE_MS = 80;

export interface RowPage<Row> {
  rows: Row[];
  total: number;
  isEstimate?: boolean;
  /** Whether the estimate counts only the rows up to this page, so that more may follow. */
  isMinimum?: boolean;
}

export interface RowSource<Page> {
  key: unknown[];
  load: (range: { offset: number; limit: number }, signal: AbortSignal) => Promise<Page>;
}

export const pageQuery = <Page>({ key, load }: RowSource<Page>, page: number) =>
  queryOptions({
    queryKey: [...key, page],
    queryFn: ({ signal }) => load({ offset: page * PAGE_SIZE, limit: PAGE_SIZE }, signal),
    staleTime: 30_000,
    gcTime: 30_000,
  });

/** Prefers an exact count to an estimate. An estimate is capped at the offset of any page that came back empty. */
export function totalRowCount<Row>({ key }: RowSource<RowPage<Row>>) {
  const loaded = queryClient
    .getQueriesData<RowPage<Row>>({ queryKey: key })
    .flatMap(([pageKey, page]) => (page ? [{ ...page, offset: Number(pageKey.at(-1)) * PAGE_SIZE }] : []));
  const exact = loaded.filter((page) => !page.isEstimate);
  const maxTotal = Math.max(0, ...(exact.length ? exact : loaded).map((page) => page.total));
  const emptyPageOffsets = loaded
    .filter((page) => page.isEstimate && page.rows.length === 0)
    .map((page) => page.offset);
  const isEstimate = exact.length === 0;
  const isMinimum = isEstimate && emptyPageOffsets.length === 0 && loaded.some((page) => page.isMinimum);
  return { total: Math.min(maxTotal, ...emptyPageOffsets), isEstimate, isMinimum };
}

export function usePages<Row>(source: RowSource<RowPage<Row>>, firstRow: number, lastRow: number) {
  const first = Math.floor(firstRow / PAGE_SIZE);
  const last = Math.floor(lastRow / PAGE_SIZE);
  const [debouncedFirst] = useDebouncedValue(first, SCROLL_DEBOUNCE_MS);
  const pages = useQueries({
    queries: Array.from({ length: last - first + 1 }, (_, step) => ({
      ...pageQuery(source, first + step),
      enabled: Math.abs(debouncedFirst - first) <= 1,
    })),
  });
  return {
    rowAt: (index: number) => pages[Math.floor(index / PAGE_SIZE) - first]?.data?.rows[index % PAGE_SIZE],
    isLoading: pages.some((page) => page.isPending),
    error: pages.find((page) => page.error)?.error,
  };
}
