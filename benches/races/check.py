"""Reads a copy back with DuckDB and lists what is wrong with it. A fast wrong answer wins nothing."""

import sqlite3

import duckdb

from . import duck
from .stores import Parquet, Postgres, Store
from .table import Table

# A pick from a word list may land on the value that it replaces.
MOST_UNCHANGED = 0.02


def _numbers(session: duckdb.DuckDBPyConnection, query: str) -> list[int]:
    return [int(value) for value in session.execute(query).fetchall()[0]]


def _unreadable(error: Exception) -> list[str]:
    return [f"cannot be read back: {str(error).splitlines()[0]}"]


def every_row(target: Store, table: Table, rows: int, condition: str = "true") -> list[str]:
    """The target holds `rows` rows, and each meets the condition."""
    try:
        with duck.connect() as session:
            target.expose(session, table, "copied")
            found, good = _numbers(session, f"select count(*), count(*) filter ({condition}) from copied")
    except (duckdb.Error, sqlite3.Error) as error:
        return _unreadable(error)
    if found != rows:
        return [f"{found:,} rows instead of {rows:,}"]
    return [] if good == rows else [f"{rows - good:,} rows have wrong values"]


def masked_copy(target: Store, table: Table, original: Parquet) -> list[str]:
    """Each row arrived once, with NULLs in place, masked values changed, others equal and excluded ones absent."""
    try:
        with duck.connect() as session:
            original.expose(session, table, "original")
            target.expose(session, table, "copied")
            return _differences(session, table)
    except (duckdb.Error, sqlite3.Error) as error:
        return _unreadable(error)


def _differences(session: duckdb.DuckDBPyConnection, table: Table) -> list[str]:
    columns = session.table("copied").columns
    if columns != [column.name for column in table.copied]:
        return [f"the columns are {', '.join(columns)}"]

    tallies = ["count(*)", "count(distinct o.id)", "count(*) filter (o.id is null or c.id is null)"]
    for column in table.copied:
        before, after = f"o.{column.name}", f"c.{column.name}::{column.duckdb_type}"
        wrong = f"({before} is null) != ({after} is null)" if column.policy else f"{before} is distinct from {after}"
        tallies += [f"count(*) filter ({wrong})", f"count(*) filter ({before} = {after})", f"count({before})"]
    query = f"select {', '.join(tallies)} from original o full join copied c on o.id = c.id::bigint"
    pairs, rows, unmatched, *by_column = _numbers(session, query)
    if unmatched or pairs != rows:
        return [f"{max(unmatched, pairs - rows):,} rows are missing, repeated or invented"]

    faults = []
    for index, column in enumerate(table.copied):
        errors, unchanged, present = by_column[3 * index : 3 * index + 3]
        if errors:
            faults.append(f"{errors:,} wrong values in {column.name}")
        if column.policy and unchanged > max(1, MOST_UNCHANGED * present):
            faults.append(f"{unchanged:,} unmasked values in {column.name}")
    return faults


def same_rows(target: Store, table: Table, expected: Store) -> list[str]:
    """Both hold the same rows, in any order."""
    try:
        with duck.connect() as session:
            target.expose(session, table, "copied")
            expected.expose(session, table, "expected")
            digest = "select count(*), coalesce(sum(hash(own)), 0) from {} own"
            found, wanted = (_numbers(session, digest.format(name)) for name in ["copied", "expected"])
    except (duckdb.Error, sqlite3.Error) as error:
        return _unreadable(error)
    if found[0] != wanted[0]:
        return [f"{found[0]:,} rows in {table.name} instead of {wanted[0]:,}"]
    return [] if found == wanted else [f"the rows of {table.name} differ"]


def logged_and_keyed(target: Postgres, table: Table) -> list[str]:
    """The table is an ordinary, crash-safe one with a primary key."""
    found = target.sql(
        "select count(*) from pg_class c join pg_index i on i.indrelid = c.oid"
        f" where c.oid = to_regclass('{table.name}') and c.relpersistence = 'p' and i.indisprimary"
    )
    return [] if found == "1" else ["not a logged table with a primary key"]
