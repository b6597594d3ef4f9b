"""Write ranges.txt. The output is frozen; README.md has the rules."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import phonenumbers
from phonenumbers import PhoneMetadata, PhoneNumberDesc, PhoneNumberFormat, PhoneNumberType

VERSION = "9.0.46"
DEPTH = 7
KINDS = ("mobile", "fixed", "other")
TOKEN = re.compile(r"\(\?:|\\d|\[[\d-]+\]|\{\d+(?:,\d+)?\}|[\d|)?]")

Word: TypeAlias = tuple[str, ...]  # The digits allowed at each position.
Language: TypeAlias = frozenset[Word]


class Class(NamedTuple):
    region: str
    kind: str


class Test(NamedTuple):
    """Names one of a region's patterns."""

    region: str
    pattern: str


# A leaf says where every completion of its prefix belongs; a list has a branch for each next digit.
Tree: TypeAlias = "Class | None | list[Tree]"
State: TypeAlias = frozenset[tuple[Test, Language]]


@cache
def expand(pattern: str) -> Language:
    """The words of a pattern. The metadata has no unbounded repeats, so they are finitely many."""
    tokens = TOKEN.findall(pattern)
    assert "".join(tokens) == pattern, pattern
    tokens = [")", *reversed(tokens)]

    def concat(left: set[Word], right: set[Word]) -> set[Word]:
        return {a + b for a in left for b in right}

    def group() -> set[Word]:
        done: set[Word] = set()
        words: set[Word] = {()}
        while (token := tokens.pop()) != ")":
            if token == "|":
                done, words = done | words, {()}
                continue
            atom: set[Word] = group() if token == "(?:" else {("".join(re.findall(token, "0123456789")),)}
            while tokens[-1][0] in "?{":
                bounds = [int(n) for n in re.findall(r"\d+", tokens.pop())] or [0, 1]
                powers: list[set[Word]] = [{()}]
                for _ in range(bounds[-1]):
                    powers.append(concat(powers[-1], atom))
                atom = set().union(*powers[bounds[0] :])
            words = concat(words, atom)
        return done | words

    return frozenset(group())


@cache
def derive(language: Language, digit: str) -> Language:
    return frozenset(word[1:] for word in language if digit in word[0])


def patterns(metadata: PhoneMetadata, length: int) -> dict[str, Language]:
    def words(*descs: PhoneNumberDesc | None) -> Language:
        return frozenset(
            word
            for desc in descs
            if desc and desc.national_number_pattern and length in (desc.possible_length or [length])
            for word in expand(desc.national_number_pattern)
            if len(word) == length
        )

    m = metadata
    leading = expand(m.leading_digits) if m.leading_digits else frozenset()
    return {
        "leading": frozenset(w + ("0123456789",) * (length - len(w)) for w in leading if len(w) <= length),
        "general": words(m.general_desc),
        "mobile": words(m.fixed_line if m.same_mobile_and_fixed_line_pattern else m.mobile),
        "fixed": words(m.fixed_line),
        "other": words(
            m.premium_rate, m.toll_free, m.shared_cost, m.voip, m.personal_number, m.pager, m.uan, m.voicemail
        ),
    }


def classify(regions: dict[str, PhoneMetadata], matched: set[Test]) -> Class | None:
    """Mirrors `region_code_for_number` and `number_type` for a number that matches these patterns."""
    for region, metadata in regions.items():
        kinds = [kind for kind in ("other", "mobile", "fixed") if Test(region, kind) in matched]
        found = Class(region, kinds[0]) if kinds and Test(region, "general") in matched else None
        if len(regions) > 1 and metadata.leading_digits:
            if Test(region, "leading") in matched:
                return found
        elif found:
            return found
    return None


def build(regions: dict[str, PhoneMetadata], length: int) -> Tree:
    """Classifies every number of one length, by taking derivatives of all patterns together."""

    @cache
    def walk(state: State, left: int) -> Tree:
        if not left or not state:
            return classify(regions, {test for test, _ in state})
        after = (frozenset((test, rest) for test, words in state if (rest := derive(words, d))) for d in "0123456789")
        branches = [walk(s, left - 1) for s in after]
        return branches[0] if not isinstance(branches[0], list) and branches.count(branches[0]) == 10 else branches

    tests = ((Test(r, name), words) for r, m in regions.items() for name, words in patterns(m, length).items())
    return walk(frozenset(tests), length)


def leaves(tree: Tree, depth: int, prefix: str = "") -> Iterator[tuple[str, Class | None]]:
    """Each prefix of at most `depth` digits in ascending order, with no class if it needs more digits."""
    if not isinstance(tree, list):
        yield prefix, tree
    elif len(prefix) == depth:
        yield prefix, None
    else:
        for digit, branch in enumerate(tree):
            yield from leaves(branch, depth, f"{prefix}{digit}")


def well_formed(prefix: str) -> Iterator[str]:
    """The parts of a North American prefix that have the form [2-9]xx[2-9]xxxxxx."""
    if len(prefix) < 4:
        for digit in range(10):
            yield from well_formed(f"{prefix}{digit}")
    elif prefix[0] >= "2" and prefix[3] >= "2":
        yield prefix


def line(length: int, prefixes: list[str]) -> str:
    digits = max(1, *map(len, prefixes))
    spans: list[list[int]] = []
    for prefix in prefixes:
        first, last = int(prefix.ljust(digits, "0")), int(prefix.ljust(digits, "9"))
        if spans and spans[-1][1] + 1 == first:
            spans[-1][1] = last
        else:
            spans.append([first, last])
    ranges = (f"{a:0{digits}}" if a == b else f"{a:0{digits}}-{b:0{digits}}" for a, b in spans)
    return f"{length} {digits} {' '.join(ranges)}"


def trunk(metadata: PhoneMetadata) -> str:
    """The digits that the national format puts before the main region's example numbers."""
    for kind in (PhoneNumberType.MOBILE, PhoneNumberType.FIXED_LINE):
        if number := phonenumbers.example_number_for_type(metadata.id, kind):
            written = re.sub(r"\D", "", phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL))
            national = phonenumbers.national_significant_number(number)
            if written.endswith(national) and written != national:
                return written.removesuffix(national)
    return "-"


def section(code: int, names: tuple[str, ...]) -> Iterator[str]:
    regions: dict[str, PhoneMetadata] = {}
    for name in names:
        metadata = PhoneMetadata.metadata_for_region_or_calling_code(code, name)
        assert metadata
        regions[name] = metadata
    yield f"+{code} {','.join(names)} {trunk(regions[names[0]])}"

    classes: dict[tuple[int, int, int], list[str]] = {}
    rest: list[str] = []
    for length in sorted({n for m in regions.values() if m.general_desc for n in m.general_desc.possible_length}):
        depth = min(DEPTH, length - 3) if length > 6 else length
        for prefix, found in leaves(build(regions, length), depth):
            if found:
                classes.setdefault((names.index(found.region), KINDS.index(found.kind), length), []).append(prefix)
            elif (code, length) == (1, 10):
                rest += well_formed(prefix)
    for (_, _, length), prefixes in sorted(classes.items()):
        yield line(length, prefixes)
    if rest:
        yield line(10, rest)


def main() -> None:
    assert phonenumbers.__version__ == VERSION
    codes = sorted(phonenumbers.COUNTRY_CODE_TO_REGION_CODE.items())
    text = "".join(f"{row}\n" for code, names in codes for row in section(code, names))
    Path(__file__).with_name("ranges.txt").write_bytes(text.encode("ascii"))


if __name__ == "__main__":
    main()
