"""The exceptions that Veilflow raises. No message contains a cell value or a secret."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    severity: str
    """Either `error` or `warning`."""
    message: str
    help: str
    line: int | None = None
    column: int | None = None


class Error(Exception):
    def __init__(self, findings_json: str) -> None:
        super().__init__(findings_json)
        self.findings = [Finding(**fields) for fields in json.loads(findings_json)]

    def __str__(self) -> str:
        return "\n".join(
            f"{finding.message}\n  help: {finding.help}" for finding in self.findings if finding.severity == "error"
        )


class Refused(Error):
    """The flow or the rules were rejected, and nothing was written."""


class Failed(Error):
    """The work started, but then failed or was interrupted."""
