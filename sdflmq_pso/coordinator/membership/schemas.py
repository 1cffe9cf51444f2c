"""The schemas that clients offer. A long one comes from one client, in pages, and is then known by hash."""

from dataclasses import dataclass, field

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import Readiness
from sdflmq_pso.tensors.schema import Schema, Spec


@dataclass
class _Fetch:
    source: str
    moved: float
    specs: list[Spec] = field(default_factory=list)


class Schemas:
    """A source that has sent no page for `patience` seconds is replaced by the next client to answer."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._known: dict[str, Schema] = {}
        self._fetches: dict[str, _Fetch] = {}

    def keep_only(self, schemas: set[Schema]) -> None:
        self._known = {schema.fingerprint: schema for schema in schemas}
        self._fetches.clear()

    def awaits(self, name: str, page: Readiness) -> bool:
        fetch = self._fetches.get(page.schema_hash or "")
        return bool(fetch and fetch.source == name and page.offset == len(fetch.specs))

    def read(self, name: str, readiness: Readiness, now: float) -> Schema | None:
        """The client's schema, once it is known. Equal ones are one object."""
        if not (key := readiness.schema_hash):
            schema = Schema(readiness.tensors or ())
            return self._known.setdefault(schema.fingerprint, schema)
        if readiness.tensors and self.awaits(name, readiness):
            fetch = self._fetches[key]
            fetch.specs += readiness.tensors
            fetch.moved = now
            if len(fetch.specs) >= readiness.total:
                schema = Schema(self._fetches.pop(key).specs)
                if schema.fingerprint != key:
                    raise InputError("its tensors do not match their hash")
                self._known[key] = schema
        return self._known.get(key)

    def wanted(self, name: str, key: str, now: float) -> int | None:
        """The offset of the page that this client should send next, if it is the one to send any."""
        fetch = self._fetches.get(key)
        if not fetch or (fetch.source != name and now - fetch.moved > self._patience):
            self.forget(name)
            fetch = self._fetches[key] = _Fetch(name, now)
        return len(fetch.specs) if fetch.source == name else None

    def forget(self, name: str) -> None:
        self._fetches = {key: fetch for key, fetch in self._fetches.items() if fetch.source != name}
