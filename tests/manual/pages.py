"""The manual's fenced blocks, and which test has taken each."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *(```+|~~~+)[^\n]*\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)

# The lines that no test runs, by how they start. Any other line of their block is run.
NOT_RUN = {
    "README.md": {
        "tests/run": "it is what starts this suite",
        "cargo install": "a release build takes 40 minutes",
    },
    "architecture.md": {
        "flow file ->": "a diagram",
        "scan(": "a diagram",
        "flowchart": "a diagram",
        "step_": "a diagram",
    },
    "cluster.md": {
        "cargo install": "a release build takes 40 minutes",
        "ssh ": "it needs a second machine",
        "veilflow cluster executor --listen 127.0.0.1:50061": "it is for that second machine",
    },
    "connectors.md": {
        "cargo install": "a release build takes 40 minutes",
        'source: "odbc:DSN=warehouse': "it needs a data source of the reader's own",
        "VEILFLOW_CONFORMANCE_URL=sqlserver:": "the tests have no SQL Server",
    },
    "tutorial.md": {
        "cargo install": "a release build takes 40 minutes",
        "0 2 * * *": "it is a line for the reader's crontab, and the script that it starts is run",
    },
}


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def runnable(self):
        """Its text without the lines in NOT_RUN, or nothing if only comments are left."""
        starts = tuple(NOT_RUN.get(self.page, ()))
        lines = [line for line in self.text.splitlines(keepends=True) if not line.lstrip().startswith(starts)]
        return "".join(lines) if any(line.strip() and not line.startswith("#") for line in lines) else ""


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for fence in FENCE.finditer(text):
        yield Block(page.name, text.count("\n", 0, fence.start()) + 1, textwrap.dedent(fence[2]))


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
TAKEN = set()


def find(page, phrase):
    found = [block for block in BLOCKS if block.page == page and phrase in block.text]
    if len(found) != 1:
        raise LookupError(f"a test wants the one block of {page} that has `{phrase}`, and there are {len(found)}")
    return found[0]


def examples(page, **phrases):
    """Gives a test, as each named argument, the text of the one block of the page that has that phrase."""
    blocks = [find(page, phrase) for phrase in phrases.values()]
    TAKEN.update(blocks)
    case = pytest.param(*(block.runnable() for block in blocks), id=str(blocks[0]))
    return pytest.mark.parametrize(list(phrases), [case])
