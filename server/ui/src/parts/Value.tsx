/** More would not fit a cell, and would slow the scrolling. */
const MOST_CLIPPED = 400;

/** A value exactly as the server spelled it, with marks for what cannot be seen. */
export function Value({ of, wraps }: { of: string | null | undefined; wraps?: boolean }) {
  if (!of) return <span className="mono value-absent">{of === "" ? "empty" : "NULL"}</span>;
  const text = wraps || of.length <= MOST_CLIPPED ? of : `${of.slice(0, MOST_CLIPPED)}…`;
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
