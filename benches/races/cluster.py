"""A private scheduler with one executor."""

import random
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .bench import ENVIRONMENT, Bench
from .process import Failure, background

HOST = "127.0.0.1"


def _free_port() -> int:
    """The next port is free too, as an executor takes both. They lie below those given to outgoing connections."""
    for port in random.sample(range(20_000, 32_000, 2), 100):
        with suppress(OSError), socket.create_server((HOST, port)), socket.create_server((HOST, port + 1)):
            return port
    raise Failure("found no free port")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def of_one_executor(bench: Bench) -> Iterator[str]:
    """Yields the scheduler's address."""
    with ExitStack() as processes:

        def start(*arguments: str) -> str:
            port = _free_port()
            command = [bench.binary, "cluster", *arguments, "--listen", f"{HOST}:{port}"]
            processes.enter_context(background(command, ENVIRONMENT)).wait_until(lambda: _is_listening(port))
            return f"{HOST}:{port}"

        scheduler = start("scheduler")
        start("executor", "--scheduler", scheduler)
        yield scheduler
