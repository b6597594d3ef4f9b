"""Runs the examples of README.md and docs/ as a reader would, on shop.sql. `tests/run --manual` starts it."""

import contextlib
import json
import random
import re
import shutil
import signal
import socket
import textwrap
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pages import BLOCKS, NOT_RUN, PAGES, ROOT, TAKEN, examples, find

OPTIM = Path(__file__).with_name("optim.json").read_text()
REAL_EMAIL = "email LIKE 'c1___@example.org'"


def test_each_block_is_run_or_listed():
    left = [str(block) for block in BLOCKS if block.runnable() and block not in TAKEN]
    assert not left, "give each of these blocks a test here, or a reason in NOT_RUN in pages.py"


def test_what_is_listed_is_in_the_manual():
    lines = [(block.page, line.lstrip()) for block in BLOCKS for line in block.text.splitlines()]
    for page, starts in NOT_RUN.items():
        for start in starts:
            assert any(line_page == page and line.startswith(start) for line_page, line in lines), f"{page}: {start}"


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def features_of(crate):
    section = (ROOT / crate / "Cargo.toml").read_text().split("[features]\n")[1].split("\n[")[0]
    return set(re.findall(r"^(\w+) =", section, re.MULTILINE))


def test_the_features_to_install_exist():
    lists = [names for block in BLOCKS for names in re.findall(r"cargo install .*--features ([\w,]+)", block.text)]
    assert lists and set(",".join(lists).split(",")) <= features_of("cli")


def free_ports(count):
    """Ports in a row, below the range given to outgoing connections."""
    while True:
        first = random.randrange(20000, 32000)
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return range(first, first + count)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def assert_masked_customers(reader, folder):
    counts = f"SELECT count(email), count(*) FILTER ({REAL_EMAIL}) FROM '{folder}/customer/*.parquet'"
    assert reader.duckdb(counts) == [(200, 0)]


def assert_masked_subset(staging):
    (customers,) = staging.query("SELECT count(*) FROM customer")
    assert 10 <= int(customers) <= 30
    assert staging.query(f"SELECT id FROM customer WHERE {REAL_EMAIL} OR notes IS NOT NULL") == []
    assert int(staging.query("SELECT count(*) FROM orders JOIN customer c ON c.id = customer_id")[0]) >= 20
    assert staging.query("SELECT to_regclass('staff') IS NULL") == ["t"]


@examples("README.md", script="-- demo")
def test_demo(reader, script):
    before, after = reader.sh(script.replace("cargo run --", "veilflow")).split("After:")
    assert "@example.org" in before and "@example.org" not in after


@examples("README.md", script="veilflow init")
def test_first_copy(reader, production, script):
    del reader.variables["VEILFLOW_KEY"]
    reader.sh(f"{script}veilflow verify flow.yaml")
    assert_masked_customers(reader, "masked")


@examples("README.md", flow="source:")
def test_first_flow(reader, production, staging, flow):
    reader.run(flow)
    assert_masked_subset(staging)


@examples(
    "tutorial.md",
    demo="veilflow demo",
    keygen="veilflow keygen",
    draft="veilflow init",
    flow="source:",
    check="veilflow plan",
    copy="veilflow sql",
    script="#!/bin/sh",
    refresh="chmod",
)
def test_tutorial(reader, demo, keygen, draft, flow, check, copy, script, refresh):
    del reader.variables["VEILFLOW_KEY"]
    reader.sh(demo + keygen + draft)
    reader.folder /= "shop"
    assert (reader.folder / "masking.key").stat().st_mode & 0o077 == 0
    assert "customer.email:" in (reader.folder / "nightly.yaml").read_text()

    reader.write("nightly.yaml", flow)
    assert re.search(r"customer +57 .*\norders +228 .*\nproduct +4 ", reader.sh(check))
    assert not (reader.folder / "staging.db").exists()
    assert reader.sh(copy).split()[-1] == "228"
    customers = "SELECT email, notes, id FROM customer ORDER BY id"
    first_night = reader.sqlite("staging.db", customers)
    assert len(first_night) == 57
    assert all(email.endswith(".example") and notes is None for email, notes, _ in first_night)

    reader.write("refresh.sh", script)
    reader.sh(refresh)
    assert reader.sqlite("staging.db", customers) == first_night

    # Cron starts the script from another folder.
    nightly = f"cd / && {reader.folder}/refresh.sh 2>&1"
    reader.sqlite("shop.db", "ALTER TABLE customer ADD backup_email TEXT DEFAULT 'ana@example.org'")
    assert "customer.backup_email has no rule" in reader.sh(nightly, exits=2)
    assert reader.sqlite("staging.db", customers) == first_night
    reader.write("nightly.yaml", flow.replace("mask:\n", "mask:\n  customer.backup_email: email\n"))
    (reader.folder / "staging.db").unlink()
    reader.sh(nightly)
    assert reader.sqlite("staging.db", customers) == first_night


@examples("dumps.md", flow="source:", script="veilflow init")
def test_dumps(reader, production, flow, script):
    reader.run(flow)
    assert "Verified" in reader.sh(f"mv dumps/shop-*.sql.gz production.sql.gz\n{script}")
    assert "COPY" in reader.sh("gunzip < masked.sql.gz")


@examples("flow.md", line="include:")
def test_shared_rules(reader, line):
    reader.sh("mkdir company")
    reader.write("company/people.yaml", "mask: {'*.email': email}")
    reader.write("company/payments.yaml", "unlisted: keep")
    reader.run(f"source: shop.db\ntarget: masked\n{line}")
    assert_masked_customers(reader, "masked")


@examples("migrations.md", changes="rebuild table")
def test_schema_changes(reader, changes):
    for step in ["TABLE customer (id, fax)", "TABLE old_basket (id)", "VIEW big_spenders AS SELECT id FROM customer"]:
        reader.sqlite("old.db", f"CREATE {step}")
    reader.write("nightly.yaml", "source: old.db\ntarget: {url: copy.db, mode: replace}")
    reader.sh("veilflow run nightly.yaml")
    for step in ["DROP TABLE old_basket", "ALTER TABLE customer DROP fax", "ALTER TABLE customer ADD tier"]:
        reader.sqlite("old.db", step)
    reader.sqlite("old.db", "CREATE TABLE voucher (id)")
    assert textwrap.indent(changes, "  ") in reader.sh("veilflow plan nightly.yaml")


@examples("flow.md", flow="source:")
def test_flow_file(reader, production, staging, flow):
    reader.run(flow)
    assert_masked_subset(staging)
    assert staging.query("SELECT count(birth_date), to_regclass('audit_log') IS NULL FROM customer") == ["0|t"]


@examples("masking.md", flow="customer.id")
def test_masks(reader, flow):
    reader.run(flow, unlisted="keep")
    owners = "SELECT o.id, c.id, birth_date, phone, country FROM orders o JOIN customer c ON c.id = customer_id"
    real, masked = (reader.sqlite(name, f"{owners} WHERE o.id = 1")[0] for name in ("shop.db", "out.db"))
    assert [one == other for one, other in zip(real, masked, strict=True)] == [True, False, False, False, True]


@examples("masking.md", flow="formats:")
def test_rules(reader, flow):
    places = "(VALUES ('Aton', '11111'), ('Beton', '22222')) places (city, postcode)"
    reader.duckdb(f"COPY (FROM {places}) TO '{reader.folder}/fake_places.parquet'")
    reader.run(flow, access="{tables: [staff]}", unlisted="keep")
    ours, other = reader.sqlite("out.db", "SELECT email, login, prefs, city, zip, site, plate FROM staff ORDER BY id")
    assert ours[0] == "ana@ourcompany.example" and other[0] != "lars@example.org"
    assert re.fullmatch("[a-z]+1", ours[1]) and ours[1] != "ana1"
    assert '"theme": "dark"' in ours[2] and "4111 1111" not in ours[2] and "ana@" not in ours[2]
    assert {ours[3:5], other[3:5]} <= {("Aton", "11111"), ("Beton", "22222")}
    assert re.fullmatch(r"(EU|US)-\d{3}", ours[5]) and ours[5] != "EU-001"
    assert re.fullmatch(r"[A-Z]{2}-\d{4}", ours[6]) and ours[6] != "AB-1234"


@examples("masking.md", flow="domain: reserved")
def test_consistent_person(reader, flow):
    reader.run(flow, unlisted="keep")
    query = "SELECT email, birth_date, notes FROM customer WHERE id = 1001"
    ((email, born, notes),) = reader.sqlite("out.db", query)
    assert email.endswith(".example") and born < "1955-03-14" and "call back" not in notes
    lines = (ROOT / "data/places/en.tsv").read_text(encoding="utf-8").splitlines()
    codes = {town: codes.split(",") for town, _, _, codes in (line.split("\t") for line in lines)}
    ((town, code),) = reader.sqlite("out.db", "SELECT city, zip FROM staff WHERE id = 2")
    assert code in codes[town]


@examples("masking.md", flow="address.city")
def test_paths(reader, flow):
    reader.run(flow, unlisted="keep")
    address, cards = map(json.loads, reader.sqlite("out.db", "SELECT address, cards FROM staff WHERE id = 1")[0])
    assert address["city"] != "Porto" and address["country"] == "PT"
    assert re.fullmatch(r"4\d{3}( \d{4}){3}", cards[0]["number"]) and cards[0]["number"] != "4111 1111 1111 1111"


@examples("discovery.md", script="veilflow init", shown="mask:")
def test_discovery(reader, production, script, shown):
    reader.sh(script)
    draft = (reader.folder / "flow.yaml").read_text()
    assert set(shown.splitlines()) <= set(draft.splitlines())
    assert ":secret@" not in draft and "${SOURCE_PASSWORD}" in draft
    assert_masked_customers(reader, "masked")


@examples("subsets.md", flow="access:")
def test_subset(reader, flow):
    reader.run(flow)
    for query, expected in {
        "SELECT DISTINCT country, tenant_id, erased, referrer FROM customer": [("PT", 42, 0, None)],
        "SELECT count(*) BETWEEN 1 AND 15 FROM customer": [(1,)],
        "SELECT DISTINCT count(*) FROM orders GROUP BY customer_id": [(2,)],
        "SELECT DISTINCT count(*) FROM parcel GROUP BY order_id": [(5,)],
        "SELECT id FROM label ORDER BY id": [(1,), (2,)],
        "SELECT count(*) FROM session": [(0,)],
        "SELECT count(*) FROM country": [(3,)],
    }.items():
        assert reader.sqlite("out.db", query) == expected, query


@examples("targets.md", flow="target:")
def test_two_targets(reader, production, staging, flow):
    # Not verified, since `after` makes the copy differ from the source.
    reader.write("flow.yaml", f"source: {production.url}\n{flow}")
    reader.sh("veilflow run flow.yaml")
    assert staging.query("SELECT sends_mail, (SELECT count(*) FROM session) FROM settings") == ["f|200"]
    (export,) = (reader.folder / "exports").iterdir()
    assert not (export / "session").exists()
    assert reader.duckdb(f"SELECT DISTINCT compression FROM parquet_metadata('{export}/*/*.parquet')") == [("ZSTD",)]


@examples("files.md", flow="s3://")
def test_csv_to_delta(reader, s3, flow):
    reader.write("exports/customer.csv", "id,country,birth_date\n1,PT,01/02/1990\n2,SE,n/a\n")
    reader.run(flow)
    rows = reader.sh("veilflow sql s3://lake/shop 'SELECT country, birth_date FROM customer ORDER BY id' --format csv")
    assert rows.split() == ["country,birth_date", "PT,1990-02-01", "SE,"]


@examples("files.md", flow="stdin.email", script="masked.jsonl")
def test_pipe(reader, flow, script):
    reader.write("flow.yaml", flow)
    reader.write("customers.csv", "id,email\n1,c1001@example.org\n")
    reader.sh(script)
    assert reader.duckdb(f"SELECT id, {REAL_EMAIL} FROM 'masked.jsonl'") == [(1, False)]


@examples("files.md", flow="url: out")
def test_partitions(reader, flow):
    reader.run(flow)
    assert list((reader.folder / flow.split("# ")[1].strip()).glob("*.parquet"))


def archive(reader, quarter="q1"):
    flow = find("archives.md", "# old.yaml").text
    reader.write("old.yaml", flow if quarter == "q1" else flow.replace("q1", quarter).replace("<", ">="))
    reader.sh("veilflow archive old.yaml")


@pytest.mark.parametrize("place", ["disk", "s3"])
@examples("archives.md", flow="# old.yaml", script="veilflow archive")
def test_archive_delete_and_restore(reader, request, flow, script, place):
    if place == "s3":
        request.getfixturevalue("s3")
        flow, script = (text.replace("archives/", "s3://lake/") for text in (flow, script))
    reader.write("old.yaml", flow)
    orders = "SELECT * FROM orders ORDER BY id"
    before = reader.sqlite("shop.db", orders)
    printed, left = [], []
    for line in script.splitlines():
        printed.append(reader.sh(line))
        left.append(reader.sqlite("shop.db", orders))
    assert [len(rows) for rows in left] == [400, 400, 200, 200, 400]
    assert printed[3].split()[-1] == "200" and left[-1] == before


@examples("archives.md", flow="source: archives/")
def test_restoring_a_part(reader, flow):
    archive(reader)
    reader.sh("veilflow delete old.yaml --archive archives/2024-q1 --yes")
    reader.write("flow.yaml", flow)
    reader.sh("veilflow run flow.yaml")
    assert reader.sqlite("shop.db", "SELECT customer_id FROM orders WHERE placed_at < '2024-04-01'") == [(1001,)]


@examples("archives.md", script="--with")
def test_browsing_two_archives(reader, script):
    archive(reader)
    archive(reader, "q2")
    assert [row.split()[1] for row in reader.sh(script).splitlines()[1:]] == ["2"] * 200


@examples("archives.md", flow="encrypt:")
def test_encryption(reader, flow):
    reader.variables["VEILFLOW_ARCHIVE_KEY"] = reader.sh("veilflow keygen").strip()
    reader.run(flow)
    assert {file.read_bytes()[-4:] for file in reader.folder.glob("archives/*/*/*.parquet")} == {b"PARE"}


@examples("compare.md", script="mysql://")
def test_comparing_databases(reader, production, mariadb, script):
    reader.run("", source=production.url, target="mysql://me@staging/shop")
    reader.sh(script)
    production.query("UPDATE product SET price = 8.01 WHERE id = 3")
    assert "price" in reader.sh(script, exits=3)


@examples("compare.md", script="tuesday.parquet")
def test_comparing_files(reader, script):
    compare, query = script.splitlines()
    for day, drink in [("monday", "tea"), ("tuesday", "coffee")]:
        reader.duckdb(f"COPY (FROM (VALUES (1, 'milk'), (2, '{drink}')) t (id, v)) TO '{reader.folder}/{day}.parquet'")
    assert "coffee" in reader.sh(compare, exits=3)
    rows = [row.split() for row in reader.sh(query).splitlines()]
    assert rows == [["_difference", "_side", "id", "v"], ["changed", "a", "2", "tea"], ["changed", "b", "2", "coffee"]]


@examples("replication.md", flow="source:", script="veilflow replicate")
def test_replication(reader, production, staging, flow, script):
    reader.write("flow.yaml", flow)
    plan, follow, catch_up, remove = script.splitlines()
    reader.sh(plan)

    with reader.start(["bash", "-c", f"exec {follow}"]) as following:
        wait_until(lambda: staging.query("SELECT to_regclass('product')") == ["product"])
        production.query("UPDATE product SET title = 'Cup' WHERE id = 3")
        wait_until(lambda: staging.query("SELECT title FROM product WHERE id = 3") == ["Cup"])
        following.send_signal(signal.SIGINT)
        assert following.wait(timeout=60) == 0

    production.query("INSERT INTO customer VALUES (1999, 7, 'c1999@example.org', NULL, NULL, 'GH', NULL, false)")
    reader.sh(catch_up)
    reader.sh(remove)
    assert staging.query(f"SELECT count(*), count(*) FILTER (WHERE {REAL_EMAIL}) FROM customer") == ["201|0"]
    assert production.query("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()") == []


@examples("embedding.md", script="veilflow sql")
def test_sql(reader, script):
    emails, dates, tables = map(reader.sh, script.splitlines())
    assert emails.count("@") == 3 and "@example.org" not in emails
    assert re.fullmatch(r"born\n(\d{4}-\d\d-\d\d\n){200}", dates) and "1955-03-14" not in dates
    assert {"customer", "orders"} <= set(tables.split())


@examples("embedding.md", script="import veilflow")
def test_python(reader, script):
    package = shutil.copytree(ROOT / "python/veilflow", reader.folder / "veilflow")
    (package / "_native.abi3.so").symlink_to(reader.binary.with_name("libveilflow_native.so"))
    checks = """
assert report["status"] == "done"
assert len(masked) == 200 and not masked["email"].str.ends_with("@example.org").any()
assert (masked["phone"] != customers["phone"]).all() and (masked["birth_date"] != customers["birth_date"]).all()
"""
    reader.python(script + checks)
    assert_masked_customers(reader, "masked")


@examples("embedding.md", manifest="[dependencies]")
def test_the_crate_is_where_the_manual_says(manifest):
    name, crate = re.search(r'(\S+) = { path = "veilflow/(\w+)" }', manifest).groups()
    assert f'name = "{name}"' in (ROOT / crate / "Cargo.toml").read_text()
    listed = re.search(r"The default features are (.*) To compile", (ROOT / "docs/embedding.md").read_text())[1]
    assert set(re.findall(r"`(\w+)`", listed)) == features_of(crate) - {"default"}


@examples("embedding.md", run="job.run", stream="job.read", masker="Masker::new", session="register_source")
def test_rust_is_quoted_from_what_cargo_tests(run, stream, masker, session):
    def bare(text):
        return "\n".join(line.strip().removeprefix("/// ") for line in text.splitlines())

    quotes = {"examples/run.rs": run, "examples/stream.rs": stream, "examples/session.rs": session}
    for file, quote in {**quotes, "src/masker.rs": masker}.items():
        assert bare(quote) in bare((ROOT / "engine" / file).read_text()), f"engine/{file}"


@examples("server.md", flow="source:", script="veilflow serve")
def test_server(reader, production, flow, script):
    stand_ins = {
        "127.0.0.1:7725": f"127.0.0.1:{free_ports(1)[0]}",
        '"host": "db", "port": 5432': f'"host": "127.0.0.1", "port": {urlsplit(production.url).port}',
        '"database": "shop", "username": "me"': f'"database": "{production.name}", "username": "postgres"',
    }
    assert all(written in script for written in stand_ins)
    reader.stand_ins.update(stand_ins)
    reader.write("nightly.yaml", flow)
    reader.sh(script)
    assert_masked_customers(reader, "veilflow-data/files/lake/*")


@examples("cluster.md", script="cluster scheduler")
def test_cluster(reader, production, script):
    del reader.variables["VEILFLOW_KEY"], reader.variables["SOURCE_URL"]
    for written, port in enumerate(free_ports(5), start=50050):
        reader.stand_ins[f"127.0.0.1:{written}"] = f"127.0.0.1:{port}"
    reader.write("flow.yaml", "source: ${SOURCE_URL}\nmask: {customer.email: email}\nunlisted: keep\ntarget: masked")
    reader.sh(script)
    assert_masked_customers(reader, "masked")


@examples("optim.md", script="veilflow import")
def test_optim(reader, production, script):
    reader.write("flow.json", OPTIM)
    reader.sh(script)
    assert_masked_customers(reader, "masked")
    run = "PGSQL_URL=$SOURCE_URL LAKE_URL=imported veilflow run flow.yaml"
    reader.sh(run, exits=2)
    reader.sh(f"echo 'unlisted: keep' >> flow.yaml && {run} && veilflow compare masked imported")


@pytest.mark.parametrize(("change", "code"), [("", 0), ("WHERE id <> 1001", 3)], ids=["equal", "different"])
@examples("optim.md", script="--optim")
def test_optim_comparison(reader, production, script, change, code):
    production.query(f"CREATE TABLE earlier AS SELECT * FROM customer {change}")
    flow = json.loads(OPTIM)
    nodes = flow["pipelines"][0]["nodes"]
    tables = nodes[2]["app_data"]["source_tables"]
    tables.append({**tables[0], "id": "EARLIER", "table_name": "earlier"})
    pair = {"tables": {"original_id": "CUSTOMER", "target_id": "EARLIER"}, "properties": {"matchKeys": ["id"]}}
    nodes[3:] = [{"id": "4", "op": "compare_definition", "app_data": {"compare_tables": [pair]}}]
    reader.write("compare.json", json.dumps(flow))
    reader.sh(script, exits=code)
