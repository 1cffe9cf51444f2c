"""How the command `models` reaches a running service, with no port and no credentials.

A request is an empty file in the service's folder. Its name says all, so root may make it too.
"""

import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast

Action = Literal["train", "promote", "rollback"]

_NAME = re.compile(r"request\.([0-9a-f]+)\.(train|promote|rollback)\.([0-9]{1,18})")


@dataclass(frozen=True)
class Request:
    """`version` is the one to promote. Ids sort by the time at which they were made."""

    action: Action
    version: int = 0
    id: str = field(default_factory=lambda: f"{time.time_ns():016x}{secrets.token_hex(4)}")

    def post(self, folder: Path) -> None:
        self._path(folder).touch(0o600)

    def withdraw(self, folder: Path) -> None:
        with suppress(OSError):
            self._path(folder).unlink()

    def _path(self, folder: Path) -> Path:
        return folder / f"request.{self.id}.{self.action}.{self.version}"


def read_requests(folder: Path) -> list[Request]:
    """Oldest first."""
    names = (_NAME.fullmatch(path.name) for path in sorted(folder.glob("request.*")))
    return [Request(cast(Action, own[2]), int(own[3]), own[1]) for own in names if own]
