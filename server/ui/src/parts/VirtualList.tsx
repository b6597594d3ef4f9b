import { Checkbox, Text, UnstyledButton } from "@mantine/core";
import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useMemo, useRef, useState } from "react";
import { Search } from "./controls";
import { formatNumber, matchesSearch } from "./format";
import { Hint } from "./Hint";

interface ListProps<Item> {
  label: string;
  items: Item[];
  rowHeight?: number;
  children: (item: Item) => ReactNode;
}

function VirtualList<Item>({ label, items, rowHeight = 34, children }: ListProps<Item>) {
  const scroller = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: items.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => rowHeight,
    overscan: 8,
  });
  return (
    <div ref={scroller} className="fill scrolls" role="group" aria-label={label} tabIndex={0}>
      <div role="list" style={{ height: virtualizer.getTotalSize(), position: "relative" }}>
        {virtualizer.getVirtualItems().map(({ index, start }) => (
          <div
            key={index}
            role="listitem"
            aria-posinset={index + 1}
            aria-setsize={items.length}
            className="list-row"
            style={{ height: rowHeight, transform: `translateY(${start}px)` }}
          >
            {children(items[index] as Item)}
          </div>
        ))}
      </div>
      {items.length === 0 && (
        <Text c="dimmed" p="sm">
          Nothing matches.
        </Text>
      )}
    </div>
  );
}

interface PickerProps<Item> {
  /** The plural noun for the items, such as "tables". */
  label: string;
  items: Item[];
  nameOf: (item: Item) => string;
  note?: (item: Item) => ReactNode;
}

function useSearch<Item>({ items, nameOf }: PickerProps<Item>) {
  const [searchText, setSearchText] = useState("");
  return { searchText, setSearchText, found: items.filter((item) => matchesSearch(nameOf(item), searchText)) };
}

/** A searchable single-select list. Without `onChoose`, it is read-only. */
export function SelectList<Item>(props: PickerProps<Item> & { current?: string; onChoose?: (item: Item) => void }) {
  const { label, nameOf, note, current, onChoose } = props;
  const { searchText, setSearchText, found } = useSearch(props);
  return (
    <div className="column fill">
      <div className="bar">
        <Search label={`Search ${label}`} size="xs" className="fill" value={searchText} onChange={setSearchText} />
        <Hint>{formatNumber(found.length)}</Hint>
      </div>
      <VirtualList label={label} items={found}>
        {(item) => (
          <>
            {!onChoose ? (
              <Text className="fill clipped" title={nameOf(item)}>
                {nameOf(item)}
              </Text>
            ) : (
              <UnstyledButton
                className="row-button clipped"
                title={nameOf(item)}
                aria-current={nameOf(item) === current}
                onClick={() => onChoose(item)}
              >
                {nameOf(item)}
              </UnstyledButton>
            )}
            {note?.(item)}
          </>
        )}
      </VirtualList>
    </div>
  );
}

interface ChecklistProps<Item> extends PickerProps<Item> {
  checked: string[];
  rowHeight?: number;
  isLocked?: (item: Item) => boolean;
  onToggle: (names: string[], isChecked: boolean) => void;
}

/** A searchable multi-select list. The checkbox at the top toggles all unlocked items that match the search. */
export function Checklist<Item>(props: ChecklistProps<Item>) {
  const { label, items, nameOf, note, checked, isLocked, onToggle, rowHeight } = props;
  const { searchText, setSearchText, found } = useSearch(props);
  const checkedNames = useMemo(() => new Set(checked), [checked]);
  const unlockedNames = found.filter((item) => !isLocked?.(item)).map(nameOf);
  const isAllChecked = unlockedNames.length > 0 && unlockedNames.every((name) => checkedNames.has(name));
  return (
    <div className="column fill">
      <div className="bar">
        <Checkbox
          size="xs"
          aria-label={`All ${label}`}
          checked={isAllChecked}
          indeterminate={!isAllChecked && unlockedNames.some((name) => checkedNames.has(name))}
          onChange={() => onToggle(unlockedNames, !isAllChecked)}
        />
        <Search label={`Search ${label}`} size="xs" className="fill" value={searchText} onChange={setSearchText} />
        <Hint>
          {formatNumber(items.filter((item) => checkedNames.has(nameOf(item))).length)} of {formatNumber(items.length)}
        </Hint>
      </div>
      <VirtualList label={label} items={found} rowHeight={rowHeight}>
        {(item) => (
          <>
            <Checkbox
              size="xs"
              className="fill"
              styles={{
                body: { alignItems: "center" },
                labelWrapper: { flex: 1, minWidth: 0 },
                label: { fontSize: 14, lineHeight: "28px" },
              }}
              classNames={{ label: "clipped" }}
              label={nameOf(item)}
              checked={checkedNames.has(nameOf(item))}
              disabled={isLocked?.(item)}
              onChange={(event) => onToggle([nameOf(item)], event.target.checked)}
            />
            {note?.(item)}
          </>
        )}
      </VirtualList>
    </div>
  );
}
