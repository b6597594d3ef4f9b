"""The shapes of data that `benches/run wide` times. Each stresses one thing that the customers do not."""

import shutil
from dataclasses import dataclass, replace

import pyarrow.parquet  # type: ignore[import-untyped]

from . import customers, mixed
from .customers import CUSTOMERS
from .invent import digits, joined, nullable, number, one_of
from .stores import Parquet, Postgres
from .table import Column, Table

ID = CUSTOMERS.columns[0]
MASKED = [column for column in CUSTOMERS.columns if column.policy]
PLAIN = [column for column in CUSTOMERS.copied[1:] if not column.policy]


@dataclass(frozen=True)
class Shape:
    title: str
    columns: list[Column]
    rows: int
    """In each table."""
    tables: int = 1
    files: int = 1
    compression: str = "snappy"
    group_rows: int = 122_880

    def scaled(self, scale: float) -> "Shape":
        """There are more tables where there are many, and else more rows."""
        if self.tables > 1:
            return replace(self, tables=round(self.tables * scale))
        return replace(self, rows=round(self.rows * scale), files=round(self.files * scale) if self.files > 1 else 1)

    def all_tables(self) -> list[Table]:
        return [Table(f"t{index}", self.columns) for index in range(self.tables)]

    def write(self, files: Parquet) -> None:
        first, *others = self.all_tables()
        files.generate(first, self.rows)
        if (self.files, self.compression, self.group_rows) != (Shape.files, Shape.compression, Shape.group_rows):
            rows, each = pyarrow.parquet.read_table(files.file(first)), -(-self.rows // self.files)
            files.file(first).unlink()
            for start in range(0, self.rows, each):
                file = files.file(first).with_stem(f"from-{start}")
                pyarrow.parquet.write_table(
                    rows.slice(start, each), file, self.group_rows, compression=self.compression
                )
        for table in others:
            shutil.copy(files.file(first), files.file(table))

    def load(self, database: Postgres, files: Parquet) -> None:
        first, *others = self.all_tables()
        database.load(first, files)
        if others:
            database.sql(*(f"{table.definition()}; insert into {table.name} table {first.name}" for table in others))


def _repeated(columns: list[Column], count: int, null_percent: int = 0) -> list[Column]:
    """So many columns like these, each with other values."""

    def again(index: int) -> Column:
        column = columns[index % len(columns)]
        value = column.value.replace("hash(n)", f"hash(n + {index << 32})")
        value = nullable(f"{column.name} {index}", null_percent, value) if null_percent else value
        return replace(column, name=f"{column.name}_{index}", value=value)

    return [again(index) for index in range(count)]


def _text(name: str, value: str, policy: str | None = None, **options: object) -> Column:
    return Column(name, "text", "varchar", value, policy, options=options)


def _keyed(title: str, key: Column) -> Shape:
    return Shape(title, [key, *MASKED[:3], *PLAIN], 1_000_000)


STREET = joined(
    one_of(
        "street",
        "улица Пушкина |проспект Мира |οδός Ερμού |شارع النيل |東京都港区芝公園|서울 종로구 세종대로 |मुख्य मार्ग ",
    ),
    number("house", 1, 9999),
)
SCRIPTS = [
    ID,
    _text("first_name", joined(one_of("given", mixed.GIVEN), "chr(1072 + (n % 31)::int)"), "first_name"),
    _text("last_name", joined(mixed.LAST_NAME, "chr(19968 + (n % 20000)::int)"), "last_name"),
    _text("email", joined(one_of("mailbox", "почта|δοκιμή|用户|zoë"), "n", "'@пример.example'"), "email"),
    _text("street", joined(STREET, "'/'", "n"), "format_preserving"),
    _text("remark", joined(mixed.SENTENCE, "n")),
]
PARAGRAPH = joined(mixed.SENTENCE, "'Write to '", customers.EMAIL, "' or ring '", customers.PHONE, "'. '")
LONG = [
    ID,
    _text("letter", f"repeat({PARAGRAPH} || repeat({mixed.SENTENCE}, 8), {number('paragraphs', 1, 20)})", "text"),
    _text("reference", f"repeat(md5(n::varchar) || ' ', {number('references', 1, 60)})", "format_preserving"),
    _text("attachment", "list_reduce([sha256((n * 999 + i)::varchar) for i in range(200)], lambda a, b: a || b)"),
]
# Spaced and ordered as jsonb prints it.
CONTACT = joined(
    """'{"name": "'""",
    customers.FIRST_NAME,
    """'", "email": "'""",
    customers.EMAIL,
    """'", "phones": ["'""",
    customers.PHONE,
    """'"], "profile": '""",
    mixed.PROFILE,
    "'}'",
)
PATHS = {"name": "first_name", "email": "email", "phones[*]": "phone"}
NESTED = [
    ID,
    Column("contact", "jsonb", "json", CONTACT, "json", options={"paths": PATHS}),
    Column("emails", "text[]", "varchar[]", f"[{customers.EMAIL}, 'b' || n || '@example.org']", "email"),
    Column("profile", "jsonb", "json", mixed.PROFILE),
    Column("tags", "text[]", "varchar[]", mixed.TAGS),
]
TEXT_KEY = joined(one_of("region", "EU-|US-|APAC-"), "upper(to_base(n, 36, 6))", "'/'", digits("suffix", 4))

BASELINE = "customers"
SHAPES = {
    BASELINE: Shape("The customers", CUSTOMERS.copied, 1_000_000),
    "columns": Shape("300 columns", [ID, *_repeated(MASKED, 35), *_repeated(PLAIN, 264)], 50_000),
    "nulls": Shape("48 columns, 95% NULL", [ID, *_repeated(MASKED + PLAIN, 47, 95)], 1_000_000),
    "scripts": Shape("Non-Latin text", SCRIPTS, 1_000_000),
    "long": Shape("Values of 1 to 13 kB", LONG, 10_000),
    "nested": Shape("JSON and arrays", NESTED, 500_000),
    "uuid": _keyed("A masked UUID key", Column("id", "uuid", "uuid", "md5(n::varchar)", "uuid")),
    "text": _keyed("A masked text key", _text("id", TEXT_KEY, "format_preserving")),
    "integer": _keyed("A masked integer key", replace(ID, policy="format_preserving")),
    "tables": Shape("2,000 tables", [ID, *MASKED[1:3], PLAIN[0]], 100, tables=2000),
    "files": Shape("5,000 small files", CUSTOMERS.copied, 1_000_000, files=5000),
    "group": Shape("One row group", CUSTOMERS.copied, 2_000_000, group_rows=1 << 26),
    "zstd": Shape("zstd", CUSTOMERS.copied, 1_000_000, compression="zstd"),
}
