"""Debian's Redmine on PostgreSQL."""

import re
import shutil

from application import SCRIPTS, Acceptance, Application
from support import PASSWORD, Postgres, call

PACKAGE = "/usr/share/redmine"


class Redmine(Application):
    """It sends no mail, since it has no configuration.yml."""

    Database = Postgres
    host = "tracker.example.org"
    users_table = "users"
    interpreter = ["ruby", SCRIPTS / "redmine.rb"]
    server = ["ruby", "bin/rails", "server", "--using=webrick", "--binding=127.0.0.1", "--port={port}"]

    def install(self):
        skipped = shutil.ignore_patterns("instances", "database.yml", "Gemfile.lock")
        shutil.copytree(PACKAGE, self.folder, ignore=skipped, ignore_dangling_symlinks=True, dirs_exist_ok=True)
        instance = self.folder / "instances/default"
        for name in ["config", "files", "log", "public", "tmp"]:
            (instance / name).mkdir(parents=True)
        (instance / "config/database.yml").write_text(f"production:\n  adapter: postgresql\n  url: {self.database.url}")
        gemfile = self.folder / "Gemfile"
        gemfile.write_text(gemfile.read_text().replace(PACKAGE, str(self.folder)) + "gem 'webrick'\n")
        self.variables.update(RAILS_ENV="production", SECRET_KEY_BASE="no secret")

    def fill(self):
        call("ruby", "bin/rake", "db:migrate", cwd=self.folder, env=self.variables)
        super().fill()

    def log_in(self, browser, login):
        token = re.search(r'name="authenticity_token" value="(.*?)"', browser.request("/login"))[1]
        browser.request("/login", {"username": login, "password": PASSWORD, "authenticity_token": token}, status=302)
        assert login in browser.request("/my/page")


APPLICATION = Redmine


class TestRedmine(Acceptance):
    def test_the_administrator_logs_in_and_manages(self, copy, browser):
        copy.log_in(browser, copy.logins[0])
        assert copy.logins[1] in browser.request("/users?per_page=100")
        for path in ["/settings", "/roles/permissions", "/custom_fields", "/time_entries", "/activity"]:
            browser.request(path)

    def test_a_member_logs_in_and_may_not_manage(self, copy, browser):
        copy.log_in(browser, copy.logins[1])
        assert 'id="issue-form"' in browser.request("/issues/new")
        browser.request("/my/account")
        browser.request("/users", status=403)
