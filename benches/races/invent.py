"""DuckDB expressions for invented values. Each depends only on the row number `n` and a label, so runs repeat."""

import zlib


def number(label: str, low: int, high: int) -> str:
    """An integer from `low` to `high`, both included."""
    # Hashing twice keeps the draws of different labels independent.
    return f"({low} + (hash(xor(hash(n), {zlib.crc32(label.encode())})) % {high - low + 1})::bigint)"


def scattered(position: str, rows: int) -> str:
    """Takes `rows` consecutive positions to the numbers 1 to `rows`, out of order. PostgreSQL reads it too."""
    # Any prime does that does not divide `rows`.
    return f"({position}::bigint * 2654435761 % {rows} + 1)"


def digits(label: str, width: int, low: int = 0, high: int | None = None) -> str:
    return f"lpad({number(label, low, 10**width - 1 if high is None else high)}::varchar, {width}, '0')"


def one_of(label: str, choices: str) -> str:
    """One of the choices, which `|` separates."""
    quoted = ["'" + choice.replace("'", "''") + "'" for choice in choices.split("|")]
    return f"[{', '.join(quoted)}][{number(label, 1, len(quoted))}]"


def either(label: str, percent: int, rare: str, usual: str) -> str:
    return f"(case when {number(label, 1, 100)} <= {percent} then {rare} else {usual} end)"


def nullable(label: str, percent: int, value: str) -> str:
    return either(f"{label} is null", percent, "null", value)


def joined(*parts: str) -> str:
    return "(" + " || ".join(parts) + ")"


def ssn(label: str, separator: str) -> str:
    area, group, serial = digits(f"{label} 1", 3, 1, 665), digits(f"{label} 2", 2, 1), digits(f"{label} 3", 4, 1)
    return joined(area, separator, group, separator, serial)


def card(label: str, prefix: int, length: int, *, valid: bool = True) -> str:
    """The digits of a card number, with a right or a wrong Luhn check digit."""
    span = 10 ** (length - 1 - len(str(prefix)))
    body = number(label, prefix * span, (prefix + 1) * span - 1)
    # Doubling a digit d and adding up the result's digits gives 2d + d // 5, modulo 10.
    places = [f"(body // {10**place} % 10)" for place in range(length - 1)]
    total = " + ".join([*(f"2 * {digit} + {digit} // 5" for digit in places[::2]), *places[1::2]])
    check = f"({1000 if valid else 1001} - ({total})) % 10"
    return f"list_transform([{body}], lambda body: body * 10 + {check})[1]::varchar"
