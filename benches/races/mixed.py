"""A workload that nothing is tuned to: NULLs, several scripts, uneven formats, invalid values and richer types."""

from .invent import card, digits, either, joined, nullable, number, one_of, ssn
from .table import SHIFT, Column, Table

GIVEN = "Анна|Дмитрий|Олександр|Юлия|美咲|秀英|伟|서연|민준|Françoise|Jiří|Søren|Ñusta|Łucja|Thảo|Tom|MARY ANN|li"
FAMILY = "Иванова|Шевченко|Кузнецов|佐藤|欧阳|王|김|Dvořák|Guðmundsdóttir|Çelik|Trần|O'Neill|de la Peña|BROWN"
LAST_NAME = either(
    "double name",
    30,
    joined(one_of("family", FAMILY), "'-'", one_of("second family", FAMILY)),
    one_of("family", FAMILY),
)
EMAIL = joined(
    one_of("mailbox", "k|info+orders|Jean-Luc.Moreau|accounts_payable.emea|почта|zoë"),
    "to_base(n, 36)",
    either("no at sign", 2, "' at example'", one_of("domain", "@example.com|@EU.Sales.Example.org|@bücher.example")),
)
PHONE = joined(
    one_of("dialling prefix", "+44 20 |+7 (495) |+81-3-|+4930|0|(02) "),
    f"{number('exchange', 10, 9999)}::varchar",
    one_of("phone separator", " |-|.|"),
    digits("line", 4),
)
SSN = either("bad ssn", 3, joined("'9'", digits("ssn", 8)), ssn("ssn", one_of("ssn separator", "-|-| |")))
CARD_DIGITS = either(
    "bad card",
    5,
    card("card", 4, 16, valid=False),
    either("short card", 20, card("card", 37, 15), card("card", 52, 16)),
)
CARD_LAYOUT = one_of("card layout", r"\1\2\3|\1 \2 \3 |\1-\2-\3-")
CARD = f"regexp_replace({CARD_DIGITS}, '(....)(....)(....)', {CARD_LAYOUT})"
BIRTH_DATE = f"date '1905-01-01' + {number('born', 0, 43_000)}::int"
# Spaced and ordered as jsonb prints it, so that copies can be compared as text.
PROFILE = joined(
    """'{"lang": "'""",
    one_of("language", "en|ru|ja|pt-BR"),
    """'", "visits": ['""",
    number("first visit", 0, 99),
    "', '",
    number("second visit", 0, 99_999),
    """'], "consent": {"email": '""",
    one_of("consent", "true|false|null"),
    "'}}'",
)
TAGS = f"[{one_of('tag', 'new|vip|lapsed')}, {one_of('topic', 'книги|音楽|café')}, 'c' || n % 500]"
# More digits than any fixed-width decimal holds, at varying scales.
AMOUNT = joined(
    f"{number('whole', -999_999, 99_999_999)}::varchar",
    "'.'",
    f"repeat({digits('fraction', 3)}, {number('scale', 1, 14)})",
)
SENTENCE = one_of(
    "sentence", "Asked for a paper invoice. |Доставка перенесена. |配送先を変更しました。|Déjà remboursé. "
)
HISTORY = f"repeat({joined(SENTENCE, number('ticket', 1, 10**9), one_of('stop', '; |. '))}, {number('length', 0, 12)})"

MIXED = Table(
    "contacts",
    [
        Column("id", "bigint", "bigint", "n * 7 + 1000000000000"),
        Column("token", "uuid", "uuid", "md5(n::varchar)"),
        Column("first_name", "varchar(60)", "varchar", nullable("given", 10, one_of("given", GIVEN)), "first_name"),
        Column("last_name", "text", "varchar", nullable("family", 5, LAST_NAME), "last_name"),
        Column("email", "varchar(254)", "varchar", nullable("email", 25, EMAIL), "email"),
        Column("phone", "text", "varchar", nullable("phone", 40, PHONE), "phone"),
        Column("ssn", "text", "varchar", nullable("ssn", 70, SSN), "us_ssn"),
        Column("card", "text", "varchar", nullable("card", 35, CARD), "credit_card"),
        Column("birth_date", "date", "date", nullable("born", 30, BIRTH_DATE), "date_shift", options=SHIFT),
        Column("profile", "jsonb", "json", nullable("profile", 20, PROFILE)),
        Column("tags", "text[]", "varchar[]", nullable("tags", 20, f"{TAGS}[:{number('tag count', 0, 3)}]")),
        Column("amount", "numeric", "varchar", nullable("amount", 15, AMOUNT)),
        Column("history", "text", "varchar", nullable("history", 30, HISTORY)),
        Column("password_hash", "text", "varchar", "sha256(n::varchar)", excluded=True),
    ],
)
