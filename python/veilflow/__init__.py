"""Masked, referentially intact copies of databases, and masking for data frames."""

import json
import os
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from . import _native
from ._frames import of_pandas, of_polars, of_pyarrow
from ._native import Rows
from .errors import Error, Failed, Finding, Refused

__all__ = ["Error", "Failed", "Finding", "Flow", "Refused", "Rows", "mask", "plan", "read", "run"]

Flow = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a flow file, or the flow itself as a mapping."""

Frame = TypeVar("Frame")


def _secret(key: str | None) -> str | None:
    return os.environ.get("VEILFLOW_KEY") if key is None else key


def _request(flow: Flow, key: str | None, **options: object) -> str:
    given = {"document": flow} if isinstance(flow, Mapping) else {"path": os.fspath(flow)}
    return json.dumps({**given, **options, "key": _secret(key), "variables": dict(os.environ)}, default=os.fspath)


def run(
    flow: Flow, *, key: str | None = None, verify: bool = False, threads: int | None = None, memory: int | None = None
) -> dict[str, Any]:
    """Runs a flow, and returns its report. `key` defaults to VEILFLOW_KEY, and `memory` is in bytes."""
    return cast(dict[str, Any], json.loads(_native.run(_request(flow, key, threads=threads, memory=memory), verify)))


def plan(flow: Flow, *, key: str | None = None) -> dict[str, Any]:
    """Checks a flow without writing anything, and returns a report of what a run would do."""
    return cast(dict[str, Any], json.loads(_native.plan(_request(flow, key))))


def read(
    flow: Flow,
    table: str,
    *,
    key: str | None = None,
    threads: int | None = None,
    memory: int | None = None,
    widen_first: bool = False,
) -> Rows:
    """Returns one masked table as an Arrow stream, in no particular row order. The flow needs no target.

    Pass the stream to `pyarrow.table`, `polars.DataFrame` or a DuckDB query. The source's snapshot stays open for as
    long as the stream object exists.
    """
    return _native.read(_request(flow, key, threads=threads, memory=memory, widen_first=widen_first), table)


def mask(data: Frame, rules: Mapping[str, str | Mapping[str, Any]], *, key: str | None = None) -> Frame:
    """Returns a copy of a pyarrow table or record batch, or a Polars or pandas frame, with the named columns masked."""
    if (secret := _secret(key)) is None:
        raise Refused(json.dumps([{"severity": "error", "message": "there is no key", "help": "pass `key`"}]))
    if not hasattr(data, "__arrow_c_stream__") or not hasattr(data, "columns"):
        raise TypeError(f"cannot mask a {type(data).__name__}: pass a pyarrow table, or a Polars or pandas DataFrame")
    library = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    convert = of_polars if "polars" in library else of_pandas if "pandas" in library else of_pyarrow
    return cast(Frame, convert(data, rules, lambda source: _native.mask(source, json.dumps(rules), secret)))
