"""The standard workload: 14 columns with no NULLs, of which seven are masked and one is excluded."""

from .invent import card, digits, joined, number, one_of, ssn
from .table import SHIFT, Column, Table

FIRST_NAME = joined(
    one_of("given", "Adel|Bern|Carol|Dani|Ém|Feli|Gabri|Hel|Isid|Juli|Katr|Leon|Mari|Nicol|Raú|Valent"),
    one_of("given ending", "a|o|an|ia|ette|ina|as|e"),
)
LAST_NAME = joined(
    one_of("family", "Ash|Black|Carl|Dun|Eck|Fair|Gold|Hart|Lind|Mont|North|Öster|Ross|Stan|Thorn|Whit"),
    one_of("family middle", "|en|er|ing|el|s|a"),
    one_of("family ending", "bury|croft|dale|gate|holm|hurst|land|mark|more|quist|ridge|shaw|ström|ville|wick|worth"),
)
EMAIL = joined(
    one_of("mailbox", "ada|bruno|carmen|dev|erin|farid|greta|hugo"),
    "'.'",
    one_of("mailbox ending", "adams|baker|costa|diaz|evans|fischer"),
    "n",
    one_of("domain", "@example.com|@example.net|@post.example.org|@shop.example"),
)
PHONE = joined("'+1 ('", digits("area", 3, 200), "') '", digits("exchange", 3, 200), "'-'", digits("line", 4))
BIRTH_DATE = f"date '1942-01-01' + {number('born', 0, 23_500)}::int"
CREATED_AT = f"to_timestamp({number('created', 1_600_000_000, 1_750_000_000)})"
NOTES = joined("'parcel '", digits("parcel", 6), "' came late, so a voucher was sent by post'")

CUSTOMERS = Table(
    "customers",
    [
        Column("id", "bigint", "bigint", "n"),
        Column("first_name", "text", "varchar", FIRST_NAME, "first_name"),
        Column("last_name", "text", "varchar", LAST_NAME, "last_name"),
        Column("email", "text", "varchar", EMAIL, "email"),
        Column("phone", "text", "varchar", PHONE, "phone"),
        Column("ssn", "char(11)", "varchar", ssn("ssn", "'-'"), "us_ssn"),
        Column("card", "varchar(19)", "varchar", card("card", 4, 16), "credit_card"),
        Column("birth_date", "date", "date", BIRTH_DATE, "date_shift", options=SHIFT),
        Column("city", "text", "varchar", one_of("city", "Accra|Austin|Bergen|Cork|Hanoi|Málaga|Quito|Turin")),
        Column("segment", "text", "varchar", one_of("segment", "consumer|trade|premium|charity")),
        Column("balance", "numeric(12,2)", "decimal(12,2)", f"{number('balance', 0, 9_999_999)} * 0.01"),
        Column("score", "integer", "integer", number("score", 0, 900)),
        Column("created_at", "timestamptz", "timestamptz", CREATED_AT),
        Column("notes", "text", "varchar", NOTES, excluded=True),
    ],
)
