"""The cost of safety: `init` on many tables, the leak scan beside the copy, and `unlisted: check` beside `keep`."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import check, duck, duel
from .bench import Bench
from .customers import CUSTOMERS, EMAIL, FIRST_NAME, LAST_NAME, PHONE
from .invent import digits, joined, number, one_of
from .process import Cost, Failure, call
from .report import Report, progress
from .stores import PSQL, Parquet, Postgres
from .table import Column, Table

CASES = ["init", "scan", "check"]
ROUTES = ["parquet-parquet", "postgres-postgres"]
INIT_GOAL_SECONDS = 5
SCAN_GOAL = 1
CHECK_GOAL = 1.1
SMALL_TABLE_ROWS = 200

STREET = joined(number("house", 1, 9999), "' '", LAST_NAME, one_of("street kind", " Road| Street| Lane| Avenue"))
SKU = joined(one_of("range", "KT|GD|OF|TL"), "'-'", digits("item", 5))
PRODUCT = joined(
    one_of("material", "Steel|Oak|Ceramic|Linen|Recycled"),
    one_of("product", " kettle| shelf| desk lamp| planter| toolbox"),
    "', '",
    number("size", 10, 120),
    "' cm'",
)
# It has the digits, dashes, dots and percent signs that make a detector look closer, but nothing personal.
DESCRIPTION = joined(
    one_of("opening", "Ships flat in two boxes|Dishwasher-safe up to 65 °C|Suits indoor and outdoor use"),
    "'. Batch '",
    digits("batch", 6),
    "', with '",
    number("recycled", 5, 95),
    "'% recycled content and a '",
    number("warranty", 1, 9),
    "'-year warranty.'",
)
# Spaced and ordered as jsonb prints it, so that copies can be compared as text.
SETTINGS = joined(
    """'{"theme": "'""",
    one_of("theme", "light|dark|system"),
    """'", "layout": {"sort": "'""",
    one_of("sort", "price|newest|rating"),
    """'", "page_size": '""",
    number("page size", 10, 99),
    """'}, "currency": "'""",
    one_of("currency", "EUR|USD|GBP"),
    """'", "newsletter": '""",
    one_of("newsletter", "true|false"),
    "'}'",
)


def _text(name: str, value: str, policy: str | None = None) -> Column:
    return Column(name, "text", "varchar", value, policy)


def _of_customers(*names: str) -> list[Column]:
    return [column for column in CUSTOMERS.columns if column.name in names]


KEY = _of_customers("id")
CREATED_AT = _of_customers("created_at")
PARENT = Column("parent_id", "bigint", "bigint", number("parent", 1, SMALL_TABLE_ROWS))
STATUS = _text("status", one_of("status", "active|pending|suspended|closed"))
CHANNEL = _text("channel", one_of("channel", "web|store|mobile|partner"))
CURRENCY = _text("currency", one_of("currency", "EUR|USD|GBP"))
PRICE = Column("price", "numeric(12,2)", "decimal(12,2)", f"{number('price', 100, 99_999)} * 0.01")
QUANTITY = Column("quantity", "integer", "integer", number("quantity", 1, 20))
IS_ACTIVE = Column("is_active", "boolean", "boolean", f"{number('active', 0, 9)} > 0")
SETTINGS_COLUMN = Column("settings", "jsonb", "json", SETTINGS)
CONTACT = [
    _text("first_name", FIRST_NAME, "first_name"),
    _text("last_name", LAST_NAME, "last_name"),
    _text("email", EMAIL, "email"),
    _text("phone", PHONE, "phone"),
]
STREET_COLUMN = _text("street", STREET, "street_address")
SKU_COLUMN = _text("sku", SKU)
TITLE = _text("title", PRODUCT)
ARTICLE = [SKU_COLUMN, TITLE, _text("description", DESCRIPTION)]
CODES = [*_of_customers("segment"), STATUS, CHANNEL, CURRENCY, SKU_COLUMN]

# `check` accepts the unmasked columns of both tables, and so must read all their values.
PEOPLE = Table("customers", [*KEY, *CONTACT, STREET_COLUMN, *CODES, SETTINGS_COLUMN, *CREATED_AT])
# Prose may stay only in a table that is not about people.
SERIAL = _text("serial", joined("'SN-'", digits("serial", 12)), "format_preserving")
PRODUCTS = Table("products", [*KEY, *ARTICLE, STATUS, SETTINGS_COLUMN, SERIAL])


@dataclass(frozen=True)
class Kind:
    """A kind of table in the schema that `init` reads. Each of its policies marks a column that must get a rule."""

    table: Table
    parent: str
    """The kind that its foreign key refers to."""


def _kind(name: str, parent: str, *columns: Column) -> Kind:
    return Kind(Table(name, [*KEY, PARENT, *columns, *CREATED_AT]), parent)


KINDS = [
    _kind("customers", "customers", *CONTACT, *_of_customers("birth_date"), STATUS, SETTINGS_COLUMN),
    _kind(
        "addresses",
        "customers",
        _text("recipient", joined(FIRST_NAME, "' '", LAST_NAME), "full_name"),
        STREET_COLUMN,
        *_of_customers("phone", "city"),
        _text("postcode", digits("postcode", 5)),
        _text("country", one_of("country", "US|GB|DE|FR")),
        IS_ACTIVE,
    ),
    _kind("orders", "customers", *_of_customers("email", "notes"), STATUS, CHANNEL, CURRENCY, PRICE, QUANTITY),
    _kind("products", "products", *ARTICLE, PRICE, CURRENCY, QUANTITY, IS_ACTIVE),
    _kind("stock_movements", "products", SKU_COLUMN, TITLE, STATUS, CHANNEL, PRICE, CURRENCY, QUANTITY),
]


def _create_tables(bench: Bench, source: Postgres, count: int) -> list[str]:
    """Creates groups of tables, with one of each kind and people of its own. Returns the personal columns."""
    source.clear()
    script: list[str] = []
    personal: list[str] = []
    with duck.connect() as session:
        for place, kind in enumerate(KINDS):
            groups = range(len(range(place, count, len(KINDS))))
            rows = kind.table.query(len(groups) * SMALL_TABLE_ROWS)
            session.execute(f"create or replace table invented as {rows}")
            for group in groups:
                table = Table(f"{kind.table.name}_{group}", kind.table.columns)
                file = duck.literal(bench.folder / f"{table.name}.csv")
                renumbered = f"select * replace (id - {group * SMALL_TABLE_ROWS} as id) from invented"
                session.execute(
                    f"copy (from ({renumbered}) where id between 1 and {SMALL_TABLE_ROWS}) to {file} (header false)"
                )
                script += [
                    f"{table.definition()};",
                    f"\\copy {table.name} from {file} (format csv)",
                    f"alter table {table.name} add foreign key ({PARENT.name}) references {kind.parent}_{group};",
                ]
                personal += [f"{table.name}.{name}" for name in table.masks()]
    script_file = bench.folder / "tables.sql"
    script_file.write_text("\n".join(script))
    call([*PSQL, f"--file={script_file}", source.url])
    source.sql("vacuum analyze", "checkpoint")
    return personal


def init(bench: Bench, report: Report, tables: int, runs: int) -> None:
    progress(f"Creating {tables:,} tables")
    source = bench.postgres("many")
    personal = _create_tables(bench, source, tables)
    drafts: list[str] = []

    def turn() -> float:
        cost = bench.command("init", source.url)
        drafts.append(cost.output)
        return cost.seconds

    [seconds] = duel.medians(runs, {"`init`": turn}).values()
    ruled = set(re.findall(r"^ +(\w+\.\w+): (?!keep\b)", drafts[-1], re.MULTILINE))
    missed = [column for column in personal if column not in ruled]
    faults = [f"{len(missed):,} personal columns have no rule, such as {missed[0]}"] if missed else []
    case = f"`init`, {tables:,} tables of {SMALL_TABLE_ROWS} rows"
    duel.add_alone(report, case, seconds, INIT_GOAL_SECONDS, "s", faults)


class Copy:
    """The masked copy of one table along one route."""

    def __init__(self, bench: Bench, table: Table, route: str, rows: int):
        self.bench = bench
        self.table = table
        self.label = f"{rows:,} {table.name}, {route}"
        progress(f"Generating {self.label}")
        self.original = bench.parquet("source")
        self.original.generate(table, rows)
        self.source: Parquet | Postgres = self.original
        self.target: Parquet | Postgres = bench.parquet("target")
        if route == "postgres-postgres":
            self.source, self.target = bench.postgres("source"), bench.postgres("target")
            self.source.load(table, self.original)

    def flow(self, unlisted: str) -> str:
        flow = {"source": self.source.url, **self.table.rules(), "unlisted": unlisted, "target": self.target.url}
        return self.bench.flow_file(flow)

    def run(self, unlisted: str, *options: str) -> Cost:
        self.target.clear()
        os.sync()
        return self.bench.command("run", self.flow(unlisted), *options)

    def seconds(self, unlisted: str) -> float:
        return self.run(unlisted).seconds

    def faults(self) -> list[str]:
        return check.masked_copy(self.target, self.table, self.original)


def leak_scan(bench: Bench, report: Report, route: str, rows: int, runs: int) -> None:
    """The scan's time is the one that it reports, as both commands do other work too."""
    copy = Copy(bench, PEOPLE, route, rows)
    faults: set[str] = set()

    def seconds_of(scan: Mapping[str, Any]) -> float:
        # Each row has an email of its own.
        if scan["values"] < rows:
            faults.add(f"only {scan['values']:,} values were looked for")
        if scan["leaks"]:
            faults.add("the scan found a leak")
        if "seconds" not in scan:
            raise Failure("this binary does not report the leak scan's time")
        return float(scan["seconds"])

    def before_the_copy() -> float:
        return seconds_of(json.loads(copy.run("check", "--verify", "--json").output)["verification"]["leak_scan"])

    def of_the_copy() -> float:
        return seconds_of(json.loads(bench.command("verify", copy.flow("check"), "--json").output)["leak_scan"])

    scans = {"The leak scan of `run --verify`": before_the_copy, "The leak scan of `verify`": of_the_copy}
    seconds = duel.medians(runs, {"`run`": partial(copy.seconds, "check"), **scans})
    faults.update(copy.faults())
    for name in scans:
        duel.add(report, f"{name}, {copy.label}", seconds[name], "`run`", seconds["`run`"], SCAN_GOAL, sorted(faults))


def unlisted(bench: Bench, report: Report, route: str, rows: int, runs: int) -> None:
    for table in [PEOPLE, PRODUCTS]:
        copy = Copy(bench, table, route, rows)
        turns = {f"`unlisted: {setting}`": partial(copy.seconds, setting) for setting in ["keep", "check"]}
        kept, checked = duel.medians(runs, turns).values()
        case = f"`unlisted: check`, {copy.label}"
        duel.add(report, case, checked, "`unlisted: keep`", kept, CHECK_GOAL, copy.faults())
