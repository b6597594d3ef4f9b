"""Debian's WordPress on MariaDB."""

import shutil

from application import SCRIPTS, Acceptance, Application
from support import PASSWORD, MariaDB

CONFIGURATION = """<?php
define('DB_HOST', '127.0.0.1:{database.port}');
define('DB_NAME', '{database.name}');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('DISABLE_WP_CRON', true);
$table_prefix = 'wp_';

// WP_HTTP_BLOCK_EXTERNAL still allows requests to the site's own address.
require_once ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_http_request', fn() => new WP_Error('blocked', 'This site makes no requests.'));
add_filter('pre_wp_mail', fn() => true);

require_once ABSPATH . 'wp-settings.php';
"""


class WordPress(Application):
    Database = MariaDB
    host = "garden.example.org"
    users_table = "wp_users"
    interpreter = ["php", SCRIPTS / "wordpress.php"]
    server = ["php", "-S", "127.0.0.1:{port}"]

    def install(self):
        skipped = shutil.ignore_patterns(".htaccess", "wp-config.php")
        shutil.copytree("/usr/share/wordpress", self.folder, ignore=skipped, dirs_exist_ok=True)
        (self.folder / "wp-config.php").write_text(CONFIGURATION.format(database=self.database))
        self.variables["HTTP_HOST"] = self.host

    def log_in(self, browser, login):
        assert 'id="loginform"' in browser.request("/wp-login.php")
        browser.request("/wp-login.php", {"log": login, "pwd": PASSWORD}, status=302)
        assert login in browser.request("/wp-admin/profile.php")


APPLICATION = WordPress


class TestWordPress(Acceptance):
    def test_the_administrator_logs_in_and_manages(self, copy, browser):
        copy.log_in(browser, copy.logins[0])
        assert copy.logins[1] in browser.request("/wp-admin/users.php?role=author")
        for page in ["", "edit.php", "edit-comments.php", "options-general.php", "upload.php"]:
            assert 'id="adminmenu"' in browser.request(f"/wp-admin/{page}")

    def test_a_member_logs_in_and_may_not_manage(self, copy, browser):
        copy.log_in(browser, copy.logins[1])
        browser.request("/wp-admin/edit.php")
        browser.request("/wp-admin/users.php", status=403)
