"""What every benchmark works with: the binary, the server and a scratch folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .process import Cost, measure
from .stores import Parquet, Postgres, Sqlite, Store

KEY = "a public key for benchmarks, which hides nothing"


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
        file = self.folder / "flow.json"
        file.write_text(json.dumps(flow, indent=2))
        return measure([self.binary, "run", str(file), *options], {**os.environ, "VEILFLOW_KEY": KEY})
