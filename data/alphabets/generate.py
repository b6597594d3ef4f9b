"""Write alphabets.txt. The output is frozen; README.md has the rules."""

from collections import defaultdict
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import regex
import unicodedata2 as ucd  # type: ignore[import-not-found]
from fontTools.unicodedata import block, script  # type: ignore[import-untyped]

_regex = import_module("regex._regex")  # Its case tables have no public interface.

VERSION = "18.0.0"
CHARS = [chr(c) for c in range(0x80, 0x40000)]
TRIPLES = ["βΒϐ", "εΕϵ", "θΘϑ", "κΚϰ", "μΜµ", "πΠϖ", "ρΡϱ", "σΣς", "φΦϕ"]
BASIC = regex.compile(r"[\u0410-\u044F\u0391-\u03A9\u03B1-\u03C9\u0621-\u063A\u0641-\u064A]")
KINDS = {"Ll": "lower", "Lu": "upper", "Lt": "upper", "Lm": "caseless"}
KINDS |= {"Lo": "caseless", "Mn": "mark", "Mc": "mark", "Nl": "number", "No": "number"}
KINDS |= {"Nd": "digit", "Cn": "unassigned", "Co": "private use"}
KINDS |= {"So": "enclosed"}


class Key(NamedTuple):
    """Identifies an alphabet. Its entries are strings of one character per form."""

    script: str
    block: str
    kind: str
    widths: tuple[int, ...]


def members() -> set[str]:
    """Every character that is masked."""
    alnum: dict[str, list[bool]] = defaultdict(list)
    for c in CHARS:
        if ucd.category(c) != "Cn":
            alnum[block(c)].append(ucd.category(c)[0] in "LNM")
    symbol_blocks = {name for name, v in alnum.items() if 2 * sum(v) < len(v)}
    # These hold mostly punctuation today but belong to a script and may gain letters.
    symbol_blocks -= {f"{s} Supplement" for s in ("Mongolian", "Sundanese", "Tamil")}
    symbol_blocks -= {"Devanagari Extended-A"}
    reserved = regex.compile(r"[\p{Noncharacter_Code_Point}\U0001F000-\U0001FFFF]")

    def wanted(c: str) -> bool:
        kind = KINDS.get(ucd.category(c))
        if kind == "unassigned":
            return block(c) not in symbol_blocks and not reserved.match(c)
        if kind == "enclosed":
            return bool(regex.match(r"\p{Alphabetic}", c))
        if kind == "mark":
            return script(c) not in ("Zinh", "Zyyy")
        return kind is not None

    return set(filter(wanted, CHARS))


def upper_of(c: str) -> str | None:
    """The other half of the one-to-one case pair whose lower case is `c`."""
    if not regex.match(r"\p{Lowercase}", c):
        return None
    # Python's own tables lag behind VERSION, so they only choose within the
    # few, long-established case classes that have more than two members.
    others = [chr(o) for o in _regex.get_all_cases(regex.I | regex.U, ord(c))]
    if len(others) > 2:
        others = [o for o in others if o == c.upper() and o.lower() == c]
    uppers = (o for o in others if regex.match(r"\p{Uppercase}", o))
    return next((o for o in uppers if not o.isascii()), None)


def key_of(entry: str) -> Key:
    c = entry[0]
    widths = tuple(len(form.encode()) for form in entry)
    kind = {2: "pair", 3: "triple"}.get(len(entry)) or KINDS[ucd.category(c)]
    if kind in ("unassigned", "private use"):
        return Key("Zzzz", "any block", kind, widths)
    if kind == "digit":
        return Key(script(c), f"from {ord(c) - ucd.decimal(c):X}", kind, widths)
    # Going by the upper case keeps ÿ/Ÿ out of Latin-1, which cannot hold Ÿ.
    name = "basic" if BASIC.match(c) else block(entry[:2][-1])
    return Key(script(c), name, kind, widths)


def closed(key: Key) -> bool:
    """Whether the alphabet refuses leftovers from other groups."""
    return key.block in ("basic", "Latin-1 Supplement")


def build(chars: set[str]) -> dict[Key, list[str]]:
    free = chars - set("".join(TRIPLES))
    pairs = [c + u for c in free if (u := upper_of(c))]
    groups: dict[Key, list[str]] = defaultdict(list)
    for entry in sorted([*TRIPLES, *pairs, *free - set("".join(pairs))]):
        groups[key_of(entry)].append(entry)

    def join(entry: str, kind: str) -> bool:
        entry_key = key_of(entry)
        hosts = [k for k in groups if k[2:] == (kind, entry_key.widths) and not closed(k)]
        hosts = [k for k in hosts if k.script == entry_key.script] or hosts
        if hosts:
            at = ord(entry[0])
            host = min(hosts, key=lambda k: min(abs(ord(e[0]) - at) for e in groups[k]))
            groups[host].append(entry)
        return bool(hosts)

    for key in list(groups):
        if len(groups[key]) == 1:
            (entry,) = groups.pop(key)
            if not join(entry, key.kind):
                for c in entry:
                    join(c, "caseless")
    return {k: sorted(v) for k, v in sorted(groups.items(), key=lambda g: min(g[1]))}


def check(groups: dict[Key, list[str]], chars: set[str]) -> None:
    assert sorted("".join(map("".join, groups.values()))) == sorted(chars)
    assert all(0x80 <= ord(c) < 0x40000 for c in chars)
    for key, entries in groups.items():
        assert len(entries) >= 2, key
        for e in entries:
            assert tuple(len(c.encode()) for c in e) == key.widths, e
            assert len({_regex.fold_case(regex.I | regex.U, c) for c in e}) == 1, e
            assert len(e) == 1 or regex.fullmatch(r"\p{Lower}\p{Upper}\p{Lower}?", e)
        if key.kind == "digit":
            assert [ucd.decimal(e) for e in entries] == list(range(10)), key
        if key.kind == "triple":
            assert entries == TRIPLES
        if key.block == "Latin-1 Supplement":
            assert max("".join(entries)) <= "\xff", key
    basic = ["".join(v) for k, v in groups.items() if k.block == "basic"]
    assert set("".join(basic)) - {"µ"} - set("ϐϵϑϰϖϱϕ") == {
        c for c in chars if BASIC.match(c) and ucd.category(c) != "Cn"
    }


def ranges(form: tuple[str, ...]) -> str:
    runs = groupby(enumerate(map(ord, form)), lambda p: p[1] - p[0])
    spans = ([c for _, c in run] for _, run in runs)
    return " ".join(f"{s[0]:X}-{s[-1]:X}" if s[1:] else f"{s[0]:X}" for s in spans)


def main() -> None:
    assert ucd.unidata_version == VERSION
    for c in CHARS:  # The three libraries must agree on what is assigned.
        assert (ucd.category(c) == "Cn") == bool(regex.match(r"\p{Cn}", c))
        assert (ucd.category(c) in ("Cn", "Co", "Cs")) == (script(c) == "Zzzz")
    chars = members()
    groups = build(chars)
    check(groups, chars)
    lines = [f"# Unicode {VERSION}. Frozen: any change alters masked values."]
    for key, entries in groups.items():
        lines.append(f"# {key.script}, {key.block}, {key.kind}: {len(entries)}")
        lines.append(" | ".join(map(ranges, zip(*entries, strict=True))))
    text = "\n".join(lines) + "\n"
    Path(__file__).with_name("alphabets.txt").write_bytes(text.encode("ascii"))


if __name__ == "__main__":
    main()
