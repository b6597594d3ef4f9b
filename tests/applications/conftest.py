"""Each module's application, filled with people, and its copies: as drafted, through a dump, a subset, and unmasked."""

import os

import pytest
from support import PASSWORD, Browser, call, serve

pytest.register_assert_rewrite("application")


def pytest_configure():
    if "VEILFLOW_BINARY" not in os.environ:
        pytest.exit("VEILFLOW_BINARY is not set: start this suite with tests/applications/run", returncode=2)


@pytest.fixture(scope="module")
def install(request, tmp_path_factory):
    def install(purpose):
        name = f"{request.module.APPLICATION.__name__.lower()}_{purpose}"
        return request.module.APPLICATION(name, tmp_path_factory.mktemp(name))

    return install


@pytest.fixture(scope="module")
def source(install):
    source = install("source")
    source.fill()
    return source


@pytest.fixture(scope="module", params=["unmasked", "drafted", "dump"])
def copy(request, install, source):
    copy = install(request.param)
    veilflow, flow = os.environ["VEILFLOW_BINARY"], copy.folder / "flow.yaml"
    secrets = {"VEILFLOW_KEY": "a key for tests, which is no secret", "VEILFLOW_PASSWORD": PASSWORD}
    options = {"cwd": copy.folder, "env": copy.variables | secrets}
    dump = copy.folder / "copy.sql"
    target = dump if request.param == "dump" else copy.database.url
    start = ["--start", f"{copy.users_table}:5"] if request.param == "subset" else []
    if request.param == "unmasked":
        flow.write_text(f"source: {source.database.url}\ntarget: {target}\n")
    else:
        flow.write_text(call(veilflow, "init", source.database.url, "--target", target, *start, **options))
    call(veilflow, "run", flow, "--verify", **options)
    if request.param == "dump":
        copy.database.restore(dump)
    # Before the application can change anything.
    copy.cells = list(copy.database.cells())
    if request.param == "unmasked":
        copy.ask("reset", PASSWORD)
    return copy


@pytest.fixture(scope="module")
def port(copy):
    with serve(copy.server, copy.folder, env=copy.variables) as port:
        yield port


@pytest.fixture
def browser(copy, port):
    return Browser(copy.host, port)
