"""What an application gives the tests, and the tests that every application must pass."""

import json
import os
from functools import cached_property
from pathlib import Path

import pytest
from people import PEOPLE, VALUES, search
from support import Browser, call

SCRIPTS = Path(__file__).parent


class Application:
    """A private installation on one database.

    A subclass has `Database`, `host`, `users_table`, `install()`, `log_in()`, `interpreter` and `server`, and
    a script with these tasks:

    fill        sets the application up and adds the people. Gives their password hashes and tokens
    describe    gives what a copy must keep
    contents    gives the users' full names, and public pages with a text that each must show
    logins      gives the users' logins. In a whole copy, the first is the administrator's
    reset       sets every user's password
    """

    def __init__(self, name, folder):
        self.folder = folder
        self.database = self.Database(name)
        # Nothing else is inherited, so that the application meets none of the caller's databases or proxies.
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}
        self.install()

    def ask(self, task, argument=None):
        """Runs a task inside the application, with JSON in and out."""
        answer = call(*self.interpreter, task, input=json.dumps(argument), cwd=self.folder, env=self.variables)
        return json.loads(answer.splitlines()[-1])

    def fill(self):
        self.credentials = self.ask("fill", PEOPLE)

    @cached_property
    def description(self):
        return self.ask("describe")

    @cached_property
    def contents(self):
        return self.ask("contents")

    @cached_property
    def logins(self):
        return self.ask("logins")


def assert_none(found):
    if found:
        lines = [f"{column} has {len(values)}, such as {values[:3]}" for column, values in found.items()]
        pytest.fail("\n".join(["the copy is not clean:", *lines]), pytrace=False)


drafted = pytest.mark.parametrize("copy", ["drafted", "dump", "subset"], indirect=True)
whole_masked = pytest.mark.parametrize("copy", ["drafted", "dump"], indirect=True)
subset = pytest.mark.parametrize("copy", ["subset"], indirect=True)
unmasked = pytest.mark.parametrize("copy", ["unmasked"], indirect=True)


class Acceptance:
    @drafted
    def test_nobody_is_in_the_dump(self, copy):
        assert_none(search(copy.cells, VALUES))

    @subset
    def test_every_user_of_a_subset_logs_in(self, source, copy, port):
        assert 0 < len(copy.logins) < len(source.logins) / 2
        assert copy.description["settings"] == source.description["settings"]
        for login in copy.logins:
            browser = Browser(copy.host, port)
            browser.request("/")
            copy.log_in(browser, login)

    @whole_masked
    def test_no_user_keeps_both_names(self, copy):
        """A search for full names misses those that are stored in two cells."""
        assert_none(search((("users", name) for name in copy.contents["names"]), VALUES))

    @drafted
    def test_no_credential_is_in_the_dump(self, source, copy):
        assert_none(search(copy.cells, source.credentials))

    @unmasked
    def test_the_search_finds_everybody(self, source, copy):
        wanted = VALUES + source.credentials
        assert {value for values in search(copy.cells, wanted).values() for value in values} == set(wanted)
        assert set(copy.contents["names"]) & set(VALUES)

    @pytest.mark.parametrize("part", ["settings", "roles", "structure", "counts"])
    def test_it_keeps_its(self, source, copy, part):
        assert copy.description[part] == source.description[part]

    def test_public_pages_show_their_contents(self, copy, browser):
        for path, text in copy.contents["pages"]:
            assert text in browser.request(path), path
