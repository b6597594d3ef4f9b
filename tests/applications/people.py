"""Invented people, and the search for them. Their domains and IP addresses are reserved for examples."""

import html
import random
import re
import unicodedata
from collections import defaultdict

FIRST_NAMES = """
Amara Björn Chidi Dagný Émile Farida Giulia Haruto Inès Joaquín Kwame Leilani Mehmet Nkechi Oksana Priya Quentin
Radek Siobhán Thandiwe Ulrike Vikram Wanjiru Ximena Yusuf Zofia Margaret Daniel Mei-Ling Tuấn
""".split()
LAST_NAMES = """
Okonkwo Lindqvist Dvořák Nakashima Fernández O'Halloran Chatterjee Öztürk Kowalczyk Abubakar Papadakis Nguyễn
Rautenbach Szabó Tchaikovska Villanueva Whitcombe Haddad Mbeki-Ross Johansson Bianchi Kealoha Rahimi Gonçalves
Thompson Zhang Müller Petrenko Lefèvre Wiśniewski
""".split()
# The form of a street, a town, its country, and the form of a phone number.
PLACES = [
    ("{number} {name} Avenue", "Portland", "US", "+1 503-555-01{:02}"),
    ("{number} {name} Street", "Toronto", "CA", "(416) 555-01{:02}"),
    ("{number} {name} Close", "Leeds", "GB", "+44 7700 9004{:02}"),
    ("{name}straße {number}", "Berlin", "DE", "+49 30 231257{:02}"),
    ("{number} rue {name}", "Lyon", "FR", "04 65 71 38 {:02}"),
]
STREET_NAMES = "Alderwick Brambleton Corvane Dunmarrow Eschenau Falkenried Montclar Quillfeld Tarnwell".split()
NETWORKS = ["192.0.2.{}", "198.51.100.{}", "203.0.113.{}", "2001:db8:85a3::{:x}"]
DISTINCTIVE = ["name", "login", "email", "street", "phone", "ip"]


def fold(text):
    """Plain words in lower case, so that a name is found in a slug, a file's name or an escaped string too."""
    text = unicodedata.normalize("NFKD", re.sub(r"\\[nrt]", " ", html.unescape(text)).casefold())
    return " ".join(re.findall(r"[^\W_]+", re.sub("['\u2019\u0300-\u036f]", "", text)))


def invent(count):
    chance = random.Random(1)
    names = chance.sample([(first, last) for first in FIRST_NAMES for last in LAST_NAMES], count)
    for index, (first, last) in enumerate(names):
        given, family = (fold(name).replace(" ", "") for name in (first, last))
        login = chance.choice([f"{given[0]}{family}{index}", f"{given}_{family[:2]}{index}", f"{given}.{family}"])
        mailbox = chance.choice([f"{given}.{family}", f"{family}{index}", f"{given}{1950 + index}"])
        street, city, country, phone = chance.choice(PLACES)
        yield {
            "first": first,
            "last": last,
            "name": f"{first} {last}",
            "login": login,
            "email": f"{mailbox}@example.{chance.choice(['com', 'net', 'org'])}",
            "street": street.format(number=11 + 3 * index, name=chance.choice(STREET_NAMES)),
            "city": city,
            "country": country,
            "phone": phone.format(index),
            "ip": chance.choice(NETWORKS).format(10 + 4 * index),
        }


PEOPLE = list(invent(60))
VALUES = [person[kind] for person in PEOPLE for kind in DISTINCTIVE]


def search(cells, values):
    """Takes pairs of a column and a cell, and gives the values found in each column that has any."""
    columns = defaultdict(list)
    for column, cell in cells:
        columns[column].append(f" {fold(cell)} ")
    words = {value: f" {fold(value)} " for value in values}
    texts = {column: "|".join(folded) for column, folded in columns.items()}
    found = {column: [value for value in values if words[value] in text] for column, text in texts.items()}
    return {column: hits for column, hits in found.items() if hits}
