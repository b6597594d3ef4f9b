/** More would not fit a cell, and would slow the scrolling. */
const MAX_CELL_CHARS = 400;

/** A value exactly as the server spelled it, with marks for what cannot be seen. */
export function CellValue({ value, wraps }: { value: string | null | undefined; wraps?: boolean }) {
  if (!value) return <span className="mono value-absent">{value === "" ? "empty" : "NULL"}</span>;
  const text = wraps || value.length <= MAX_CELL_CHARS ? value : `${value.slice(0, MAX_CELL_CHARS)}…`;
  return (
    <span className="mono value" data-wraps={wraps}>
      {text.split(/(\r?\n|^[ \t]+|(?<![ \t])[ \t]+$)/).map((part, index) =>
        index % 2 === 0 ? (
          part
        ) : (
          <span key={index} className={part.endsWith("\n") ? "value-break" : "value-space"}>
            {part}
          </span>
        ),
      )}
    </span>
  );
}
