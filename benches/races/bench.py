"""What every benchmark works with: the binary, the server and a scratch folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .process import Cost, measure
from .stores import Parquet, Postgres, Sqlite, Store

KEY = "a public key for benchmarks, which hides nothing"
ENVIRONMENT = {**os.environ, "VEILFLOW_KEY": KEY}


@dataclass(frozen=True)
class Bench:
    binary: str
    server: str
    folder: Path

    def parquet(self, name: str) -> Parquet:
        return Parquet(self.folder / name)

    def postgres(self, name: str) -> Postgres:
        return Postgres(self.server, name)

    def sqlite(self, name: str) -> Sqlite:
        return Sqlite(self.folder / f"{name}.db")

    def veilflow(
        self, source: Store, target: Store, rules: Mapping[str, object], *options: str, mode: str = "create"
    ) -> Cost:
        """Measures one `veilflow run`."""
        return self.flow({"source": source.url, **rules, "target": {"url": target.url, "mode": mode}}, *options)

    def flow(self, flow: Mapping[str, object], *options: str) -> Cost:
        return self.command("run", self.flow_file(flow), *options)

    def flow_file(self, flow: Mapping[str, object], name: str = "flow") -> str:
        file = self.folder / f"{name}.json"
        file.write_text(json.dumps(flow, indent=2))
        return str(file)

    def command(self, *arguments: str, exit_code: int = 0) -> Cost:
        return measure([self.binary, *arguments], ENVIRONMENT, exit_code)
