"""The live version at a client: on disk under `--state`, and in the hands of whoever uses it."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import numpy as np
import xxhash

from sdflmq_pso.client.commands import Installed
from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.store.files import replace_file, sync_folder
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tensors.weights import Array

log = logging.getLogger(__name__)

OnLive = Callable[[LiveVersion], object]


class LiveKeeper:
    """No trouble with the disk or with `on_live` ends a client: it goes on with what it has."""

    def __init__(self, settings: ClientSettings, on_live: OnLive) -> None:
        self._name, self._on_live = settings.name, on_live
        file = f"{quote(settings.federation, safe='')}.safetensors"
        self._path = settings.state.absolute() / "live" / file if settings.state else None
        # The digest and the bytes of the latest whole version, and the digest and number of the one in use.
        self._held: tuple[str, Array] | None = None
        self._used: tuple[str, int] | None = None

    def restore(self) -> Installed | None:
        """Take up the version that an earlier process has stored, if there is one."""
        if not self._path:
            return None
        try:
            content = self._path.read_bytes()
            version = LiveVersion.parse(content)
        except FileNotFoundError:
            return None
        except (OSError, InputError) as error:
            why = getattr(error, "strerror", error)
            log.warning(
                "%s: cannot use %s (%s), and waits for the service's copy", self._name, self._path, why
            )
            return None
        return self._use(version, np.frombuffer(content, np.uint8))

    def install(self, content: Array) -> Installed:
        try:
            version = LiveVersion.parse(packed := content.tobytes())
        except InputError as error:
            log.warning("%s: cannot use the version that the service sent: %s", self._name, error)
            return self._installed
        if self._path:
            self._store(self._path, packed)
        return self._use(version, content)

    def install_in_background(self, content: Array, on_done: Callable[[Installed], None]) -> None:
        """The disk and `on_live` may take long, and must not hold up the client's heartbeats."""
        threading.Thread(
            target=lambda: on_done(self.install(content)), name="sdflmq-live", daemon=True
        ).start()

    def version(self, digest: str) -> LiveVersion | None:
        """A fresh copy of the held version, if it has this digest."""
        held = self._held
        return LiveVersion.parse(held[1].tobytes()) if held and held[0] == digest else None

    @property
    def _installed(self) -> Installed:
        return Installed(self._held[0] if self._held else None, self._used[1] if self._used else None)

    def _store(self, path: Path, content: bytes) -> None:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # Clients may share a state folder, so each has a partial file of its own.
            replace_file(path, content, writer=xxhash.xxh3_64_hexdigest(f"{path.name}/{self._name}".encode()))
            sync_folder(path.parent)
            sync_folder(path.parent.parent)
        except OSError as error:
            log.warning("%s: cannot keep the live version in %s: %s", self._name, path, error.strerror)

    def _use(self, version: LiveVersion, content: Array) -> Installed:
        digest = version.digest()
        self._held = digest, content
        if self._used != (digest, version.number):
            try:
                self._on_live(version)
            except Exception:
                log.exception("%s: on_live failed for version %d", self._name, version.number)
            else:
                self._used = digest, version.number
                log.info("%s: version %d is live", self._name, version.number)
        return self._installed
