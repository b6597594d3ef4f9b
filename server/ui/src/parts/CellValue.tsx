/** Longer text would not fit in a cell, and would slow down scrolling. */
const MAX_CELL_CHARS = 400;

/** Shows a value exactly as the server formatted it, and marks NULL, empty strings, line breaks and outer spaces. */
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
