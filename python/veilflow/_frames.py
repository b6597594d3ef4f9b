"""Converts each library's frames to Arrow and back. For a small frame, this costs as much as the masking."""

from collections.abc import Callable, Mapping
from typing import Any

from ._native import Rows

Rules = Mapping[str, str | Mapping[str, Any]]
Mask = Callable[[object], Rows]


def _needed(columns: list[Any], rules: Rules) -> list[Any]:
    """Returns the columns that the rules may read.

    If a rule names an unknown column, all columns are returned, so that the error can suggest the closest name.
    """
    if any(name not in columns for name in rules):
        return columns
    words = [*rules, *(option for rule in rules.values() if isinstance(rule, Mapping) for option in rule.values())]
    return [name for name in columns if name in words]


def of_polars(frame: Any, rules: Rules, mask: Mask) -> Any:
    import polars

    # Unlike `select` and `with_columns`, these calls do not build a query plan.
    masked = polars.DataFrame(mask(polars.DataFrame([frame[name] for name in _needed(frame.columns, rules)])))
    result = frame.clone()
    for name in rules:
        result.replace_column(frame.get_column_index(name), masked.get_column(name))
    return result


def of_pandas(frame: Any, rules: Rules, mask: Mask) -> Any:
    import pyarrow  # type: ignore[import-not-found,import-untyped,unused-ignore]

    names = [name for name in _needed(list(frame.columns), rules) if isinstance(name, str)]
    if len(set(names)) < len(names):
        raise ValueError("two of the frame's columns have one name: rename one of them")
    columns = {name: frame[name] for name in names}
    masked = pyarrow.table(mask(pyarrow.table({name: pyarrow.array(series) for name, series in columns.items()})))
    result = frame.copy(deep=False)
    for name in rules:
        from_arrow = getattr(columns[name].dtype, "__from_arrow__", lambda array: array.to_pandas().array)
        result.isetitem(frame.columns.get_loc(name), from_arrow(masked[name]))
    return result


def of_pyarrow(frame: Any, _: Rules, mask: Mask) -> Any:
    import pyarrow

    table = pyarrow.table(mask(frame))
    if isinstance(frame, pyarrow.RecordBatch):
        return pyarrow.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
    return table
