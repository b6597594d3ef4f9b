import { Button, Loader, NumberInput, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useEffect, useLayoutEffect, useReducer, useRef, useState } from "react";
import { sum } from "./collections";
import { Hint } from "./Hint";
import { PAGE_SIZE, pageQuery, type RowPage, type RowSource, totalOf, usePages } from "./pages";
import { Await, Failure } from "./states";
import { counted, figure } from "./words";

/** Browsers limit an element's height, so the scroll bar covers one stretch of rows at a time. */
const STRETCH = 200_000;
export const heightOf = (lines: number) => lines * 20 + 11;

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
  /** What one row is, as in "line". */
  noun: string;
  source: RowSource<RowPage<Row>>;
  columns: GridColumn<Row>[];
  rowHeight?: number;
  /** Whether it keeps the last row in sight. */
  follows?: boolean;
  onOpen: (row: Row) => void;
}

/** Its parent loads the first page, and gives it a new `key` for another source. */
export function PagedGrid<Row>({ label, noun, source, columns, rowHeight = heightOf(1), follows, onOpen }: Props<Row>) {
  const scroller = useRef<HTMLDivElement>(null);
  const [goal, setGoal] = useState({ row: 0 });
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  const { total, isEstimate } = totalOf(source);
  const goalRow = Math.max(0, follows ? total - 1 : Math.min(goal.row, total - 1));
  const base = goalRow - (goalRow % STRETCH);
  const count = Math.min(STRETCH, total - base);
  const virtual = useVirtualizer({
    count,
    getScrollElement: () => scroller.current,
    estimateSize: () => rowHeight,
    overscan: 6,
  });
  const shown = virtual.getVirtualItems();
  const lastShown = shown.at(-1)?.index ?? 0;
  const readAhead = Math.max(lastShown, Math.min(lastShown + PAGE_SIZE / 2, count - 1));
  const { rowAt, isLoading, error } = usePages(source, base + (shown[0]?.index ?? 0), base + readAhead);

  useLayoutEffect(() => {
    scroller.current?.scrollTo({ top: (goalRow - base) * rowHeight });
  }, [goal, goalRow, base, rowHeight]);
  // A page that has just come may have corrected the total.
  useEffect(redraw, [isLoading, redraw]);

  const numberWidth = 28 + figure(base + count).length * 8;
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
          {shown.map(({ index }) => {
            const [number, row] = [base + index + 1, rowAt(base + index)];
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
                    {figure(number)}
                  </button>
                </div>
                {row &&
                  columns.map((column, place) => (
                    <div key={place} role="cell" className="grid-cell" style={styleOf(column)}>
                      {column.cell(row)}
                    </div>
                  ))}
              </div>
            );
          })}
        </div>
      </div>
      <Failure error={error} />
      <div className="bar bar-below">
        <Hint>
          {isEstimate && "About "}
          {counted(total, noun)}
        </Hint>
        {isLoading && <Loader size={14} />}
        <div className="fill" />
        {total > STRETCH && !follows && (
          <>
            <Hint>
              Scrolling {figure(base + 1)} to {figure(base + count)}
            </Hint>
            <Button size="xs" variant="default" disabled={base === 0} onClick={() => setGoal({ row: base - STRETCH })}>
              Earlier
            </Button>
            <Button
              size="xs"
              variant="default"
              disabled={base + count >= total}
              onClick={() => setGoal({ row: base + STRETCH })}
            >
              Later
            </Button>
          </>
        )}
        {!follows && (
          <NumberInput
            size="xs"
            w={110}
            aria-label={`Go to ${noun}`}
            placeholder={`Go to ${noun}`}
            allowDecimal={false}
            allowNegative={false}
            onKeyDown={(event) => event.key === "Enter" && setGoal({ row: Number(event.currentTarget.value) - 1 })}
          />
        )}
      </div>
    </div>
  );
}

/** A grid for the results of a search. It loads the first page itself. */
export function SearchedGrid<Row>(props: Props<Row>) {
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
