"""How a workload is described: columns with their types, their treatment and the SQL that invents their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .invent import scattered

SHIFT_DAYS = 180
SHIFT = {"days": SHIFT_DAYS}


@dataclass(frozen=True)
class Column:
    name: str
    postgres_type: str
    duckdb_type: str
    """The type in the Parquet source, and the one in which values are compared."""
    value: str
    """A DuckDB expression over the row number `n`."""
    policy: str | None = None
    excluded: bool = False
    options: Mapping[str, object] = field(default_factory=dict)
    """Of its policy."""


@dataclass(frozen=True)
class Table:
    """A table whose key is `id`."""

    name: str
    columns: list[Column]

    @property
    def copied(self) -> list[Column]:
        return [column for column in self.columns if not column.excluded]

    def definition(self) -> str:
        columns = ", ".join(f"{column.name} {column.postgres_type}" for column in self.columns)
        return f"create table {self.name} ({columns}, primary key (id))"

    def query(self, rows: int, *, is_scattered: bool = False) -> str:
        values = ", ".join(f"({column.value})::{column.duckdb_type} as {column.name}" for column in self.columns)
        number = scattered("place", rows) if is_scattered else "place"
        return f"select {values} from (select {number} as n from generate_series(1, {rows}) series(place))"

    def masks(self) -> dict[str, dict[str, object]]:
        """The rule of each masked column."""
        return {column.name: {"policy": column.policy, **column.options} for column in self.columns if column.policy}

    def rules(self, excluded: Sequence[str] = ()) -> dict[str, object]:
        """The keys of a flow that say what happens to each column."""
        return {
            "access": {
                "exclude": [f"{self.name}.{column.name}" for column in self.columns if column.excluded] + [*excluded],
                "exclude_columns_on_create": True,
            },
            "mask": {f"{self.name}.{name}": rule for name, rule in self.masks().items()},
            "unlisted": "keep",
        }
