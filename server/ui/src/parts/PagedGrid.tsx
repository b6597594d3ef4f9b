import { Button, Loader, NumberInput, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useEffect, useLayoutEffect, useReducer, useRef, useState } from "react";
import { sum } from "./collections";
import { formatCount, formatNumber } from "./format";
import { Hint } from "./Hint";
import { PAGE_SIZE, pageQuery, type RowPage, type RowSource, totalRowCount, usePages } from "./paging";
import { Await, ErrorNotice } from "./states";

/** Browsers limit an element's height, so the scroll bar covers a window of this many rows at a time. */
const WINDOW_ROWS = 200_000;
export const rowHeightFor = (lines: number) => lines * 20 + 11;

export interface GridColumn<Row> {
  title: ReactNode;
  width: number;
  grows?: boolean;
  isNumber?: boolean;
  sort?: "ascending" | "descending";
  cell: (row: Row) => ReactNode;
}

interface Props<Row> {
  label: string;
  /** The singular noun for a row, such as "line". */
  noun: string;
  source: RowSource<RowPage<Row>>;
  columns: GridColumn<Row>[];
  rowHeight?: number;
  /** Keeps the last row in view as rows are added. */
  followsTail?: boolean;
  onOpen: (row: Row) => void;
}

/** A virtualised grid. The parent must load the first page, and change the `key` when the source changes. */
export function PagedGrid<Row>({
  label,
  noun,
  source,
  columns,
  rowHeight = rowHeightFor(1),
  followsTail,
  onOpen,
}: Props<Row>) {
  const scroller = useRef<HTMLDivElement>(null);
  const [scrollTarget, setScrollTarget] = useState({ row: 0 });
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  const { total: knownRows, isEstimate, isMinimum } = totalRowCount(source);
  // One row past those that are known makes the grid load the next page.
  const total = knownRows + Number(isMinimum);
  const targetRow = Math.max(0, followsTail ? total - 1 : Math.min(scrollTarget.row, total - 1));
  const windowStart = targetRow - (targetRow % WINDOW_ROWS);
  const count = Math.min(WINDOW_ROWS, total - windowStart);
  const virtualizer = useVirtualizer({
    count,
    getScrollElement: () => scroller.current,
    estimateSize: () => rowHeight,
    overscan: 6,
  });
  const visibleRows = virtualizer.getVirtualItems();
  const lastVisible = visibleRows.at(-1)?.index ?? 0;
  const readAhead = Math.max(lastVisible, Math.min(lastVisible + PAGE_SIZE / 2, count - 1));
  const { rowAt, isLoading, error } = usePages(
    source,
    windowStart + (visibleRows[0]?.index ?? 0),
    windowStart + readAhead,
  );

  useLayoutEffect(() => {
    scroller.current?.scrollTo({ top: (targetRow - windowStart) * rowHeight });
  }, [scrollTarget, targetRow, windowStart, rowHeight]);
  // A newly loaded page may have corrected the total row count.
  useEffect(redraw, [isLoading, redraw]);

  const numberWidth = 28 + formatNumber(windowStart + count).length * 8;
  const minWidth = numberWidth + sum(columns, (column) => column.width);
  const styleOf = ({ width, grows, isNumber }: GridColumn<Row>) => ({
    width,
    flexGrow: grows ? 1 : 0,
    textAlign: isNumber ? ("right" as const) : undefined,
  });
  return (
    <div className="column fill">
      <div
        ref={scroller}
        className="fill scrolls"
        role="table"
        aria-label={label}
        aria-rowcount={total + 1}
        aria-busy={isLoading}
        tabIndex={0}
      >
        <div role="rowgroup" className="grid-head" style={{ minWidth }}>
          <div role="row" className="grid-row" aria-rowindex={1}>
            <div role="columnheader" className="grid-cell number" style={{ width: numberWidth }}>
              #
            </div>
            {columns.map((column, index) => (
              <div
                key={index}
                role="columnheader"
                aria-sort={column.sort}
                className="grid-cell"
                style={styleOf(column)}
              >
                {column.title}
              </div>
            ))}
          </div>
        </div>
        <div
          role="rowgroup"
          className="grid-body"
          style={{ position: "relative", height: count * rowHeight, minWidth }}
        >
          {visibleRows.map(({ index }) => {
            const number = windowStart + index + 1;
            const row = rowAt(windowStart + index);
            return (
              <div
                key={number}
                role="row"
                aria-rowindex={number + 1}
                className="grid-row"
                style={{ height: rowHeight, top: index * rowHeight }}
                onDoubleClick={() => row && onOpen(row)}
              >
                <div role="rowheader" className="grid-cell number" style={{ width: numberWidth }}>
                  <button
                    className="grid-opener"
                    aria-label={`Open ${noun} ${number}`}
                    onClick={() => row && onOpen(row)}
                  >
                    {formatNumber(number)}
                  </button>
                </div>
                {row &&
                  columns.map((column, columnIndex) => (
                    <div key={columnIndex} role="cell" className="grid-cell" style={styleOf(column)}>
                      {column.cell(row)}
                    </div>
                  ))}
              </div>
            );
          })}
        </div>
      </div>
      <ErrorNotice error={error} />
      <div className="bar bar-below">
        <Hint>
          {isMinimum ? "At least " : isEstimate && "About "}
          {formatCount(knownRows, noun)}
        </Hint>
        {isLoading && <Loader size={14} />}
        <div className="fill" />
        {total > WINDOW_ROWS && !followsTail && (
          <>
            <Hint>
              Scrolling {formatNumber(windowStart + 1)} to {formatNumber(windowStart + count)}
            </Hint>
            <Button
              size="xs"
              variant="default"
              disabled={windowStart === 0}
              onClick={() => setScrollTarget({ row: windowStart - WINDOW_ROWS })}
            >
              Earlier
            </Button>
            <Button
              size="xs"
              variant="default"
              disabled={windowStart + count >= total}
              onClick={() => setScrollTarget({ row: windowStart + WINDOW_ROWS })}
            >
              Later
            </Button>
          </>
        )}
        {!followsTail && (
          <NumberInput
            size="xs"
            w={110}
            aria-label={`Go to ${noun}`}
            placeholder={`Go to ${noun}`}
            allowDecimal={false}
            allowNegative={false}
            onKeyDown={(event) =>
              event.key === "Enter" && setScrollTarget({ row: Number(event.currentTarget.value) - 1 })
            }
          />
        )}
      </div>
    </div>
  );
}

/** A grid for the results of a search. It loads the first page itself. */
export function SearchResultsGrid<Row>(props: Props<Row>) {
  const { source, noun } = props;
  return (
    <Await query={useQuery(pageQuery(source, 0))}>
      {({ total }) =>
        total === 0 ? (
          <Text c="dimmed" p="md">
            No {noun} matches.
          </Text>
        ) : (
          <PagedGrid key={JSON.stringify(source.key)} {...props} />
        )
      }
    </Await>
  );
}
