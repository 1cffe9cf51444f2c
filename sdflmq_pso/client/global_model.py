"""The global model at a client: the download under way, and the model that it holds."""

import logging

from sdflmq_pso.client.download import Download
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.chunks import Chunks
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Chunk, Credit, Manifest, Offer
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.window import FEWEST_CREDITS
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.codecs import exact
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import FiniteCheck, Weights

log = logging.getLogger(__name__)


class GlobalModel:
    """Unless `keep` is set, the weights stay only until they are loaded, so a small device holds one less."""

    def __init__(self, name: str, incarnation: str, topics: Topics, offered: Schema, *, keep: bool) -> None:
        # The layout in which the job's models travel.
        self.schema = offered
        self.download: Download | None = None
        # The held model's sequence number and the round that made it, if it is the newest that was offered.
        self.sequence: int | None = None
        self.round: int | None = None
        self.finite_check: FiniteCheck | None = None
        self.unloaded: Weights | None = None
        self.kept: Weights | None = None
        self._name, self._incarnation, self._topics = name, incarnation, topics
        self._offered, self._keep = offered, keep
        self._kept_sequence: int | None = None

    def begin(self, offer: Offer) -> bool:
        """Begin to download what is offered, if that is new and can be read here."""
        manifest = offer.manifest
        if not manifest or manifest.base not in (None, self._kept_sequence):
            return False
        if self.download and not self.download.yields_to(offer):
            return False
        try:
            schema = self._layout(manifest)
            self.download = Download(offer, schema, self.kept, self._name, self._topics, self._incarnation)
        except InputError as error:
            self._drop(error)
            return False
        self.schema = schema
        self.sequence = self.round = self.finite_check = self.unloaded = None
        if manifest.base is None:
            self.kept = self._kept_sequence = None
        return True

    def receive(self, sender: str, message: Offer | Chunk) -> list[Publish]:
        download = self.download
        if not download or sender not in (COORDINATOR, download.relay):
            return []
        try:
            credits = download.receive(message)
        except InputError as error:
            self._drop(error)
            return []
        if weights := download.collect():
            self.sequence, self.round = download.id.sequence, download.id.round
            self.unloaded, self.finite_check = weights, FiniteCheck(weights)
            if self._keep:
                self.kept, self._kept_sequence = weights, self.sequence
        return credits

    def serve(self, neighbour: str, request: Credit) -> list[Publish]:
        """Send a client of the same site the chunks that it lacks, so that they cross no link again."""
        manifest = self.download.offer.manifest if self.download else None
        if not (manifest and self.kept and self._topics.site and request.id.sequence == self.sequence):
            return []
        chunks = Chunks(self.kept, request.id, exact(manifest.codec), manifest.chunk_bytes)
        topic = self._topics.inbox(neighbour, self._name)
        wanted = [index for index in request.missing[:FEWEST_CREDITS] if index < chunks.count]
        return [Publish(topic, chunks.copy(index), qos=0) for index in wanted]

    def _layout(self, manifest: Manifest) -> Schema:
        if manifest.tensors in ((), self.schema.specs):
            return self.schema
        schema = Schema(manifest.tensors)
        if change := layout.mismatch(self._offered, schema):
            raise InputError(change)
        return schema

    def _drop(self, error: InputError) -> None:
        # The coordinator repeats its offer, which starts the download afresh.
        log.warning("%s: dropped a damaged global model: %s", self._name, error)
        self.download = None
