"""The global model at a client: the download under way, and the model that it holds."""

import logging
from collections.abc import Iterable

from sdflmq_pso.aggregation.bounds import Bounds
from sdflmq_pso.aggregation.pipeline import Pipeline
from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.client.download import Download
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer.chunks import Chunks
from sdflmq_pso.protocol.transfer.sender import Sender
from sdflmq_pso.protocol.transfer.window import Window
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Manifest, Offer
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.codecs import LOSSY, exact
from sdflmq_pso.tensors.compact.payload import ZEROS, model_id
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights

log = logging.getLogger(__name__)


class GlobalModel:
    """`known` are models from before the job, which spare a download if the job's models start from one."""

    def __init__(
        self,
        name: str,
        session: str,
        topics: Topics,
        job: Job,
        offered: Schema,
        known: Iterable[Weights] = (),
    ) -> None:
        # The layout in which the job's models travel.
        self.schema = offered
        self.download: Download | None = None
        # True once any global model has been offered. From then on the client gives no first weights.
        self.offered = False
        # The held model's sequence number and the round that made it, unless a newer one has been offered.
        self.sequence: int | None = None
        self.round: int | None = None
        # The pipeline of the held model, and that model until it is loaded into the client's own.
        self.pipeline: Pipeline | None = None
        self.unloaded: Weights | None = None
        self._name, self._session, self._topics, self._job = name, session, topics, job
        self._own_schema = offered
        # By id, the models that it can add differences to.
        self._bases: dict[int, Weights | None] = {}
        if job.codec == "compact":
            self._bases = {ZEROS: None} | {model_id(weights): weights for weights in known}
        self._neighbours: dict[str, Sender] = {}

    @property
    def holds(self) -> tuple[int, ...]:
        return tuple(self._bases)

    def begin(self, offer: Offer) -> bool:
        """Begin to download what is offered, if that is new and can be read here."""
        manifest, self.offered = offer.manifest, True
        if not manifest or manifest.base not in (None, *self._bases):
            return False
        if self.download and not self.download.yields_to(offer):
            return False
        if manifest.base is None:
            self.pipeline, self._bases = None, {}  # A small device has no room for both.
        base = None if manifest.base is None else self._bases[manifest.base]
        self.sequence = self.round = self.unloaded = None
        self._neighbours.clear()
        try:
            self.schema = self._layout(manifest)
            if base and base.schema.pools != self.schema.pools:
                raise InputError("its differences are from a model with other tensors")
            base = base and Weights(self.schema, base.pools)
            self.download = Download(offer, self.schema, base, self._name, self._topics, self._session)
        except InputError as error:
            self._drop(error)
        return True

    def receive(self, sender: str, message: Offer | Chunk) -> list[Publish]:
        download, job = self.download, self._job
        if sender == COORDINATOR and isinstance(message, Offer) and self._declines(message):
            declined = Credit(session=self._session, id=message.id, upto=0, holds=self.holds)
            return [Publish(self._topics.inbox(COORDINATOR, self._name), declined, qos=0)]
        if not download or sender not in (COORDINATOR, download.relay):
            return []
        try:
            credits = download.receive(sender, message)
        except InputError as error:
            self._drop(error)
            return []
        if weights := download.collect():
            self.sequence, self.round, self.unloaded = download.id.sequence, download.id.round, weights
            self._bases = {model_id(weights): weights} if job.codec in LOSSY else {}
            self.pipeline = Pipeline(
                AGGREGATIONS[job.aggregation], Bounds(job.clip, job.max_examples), weights
            )
        return credits

    def relay(self, neighbour: str, credit: Credit, now: float) -> list[Publish]:
        """Send a client of the same site the chunks that it lacks, so that they cross no link again.

        This needs no timer: if the transfer stalls, the coordinator refers the neighbour again.
        """
        manifest = self.download.offer.manifest if self.download else None
        if not (manifest and self.pipeline and self._topics.site and credit.id.sequence == self.sequence):
            return []
        if neighbour not in self._neighbours:
            chunks = Chunks(self.pipeline.model, credit.id, exact(manifest.codec), manifest.chunk_bytes)
            whole = chunks.manifest(None, digest=False, tensors=False)
            offer = Offer(session=self._session, id=credit.id, manifest=whole, relay=self._name)
            topic = self._topics.inbox(neighbour, self._name)
            self._neighbours[neighbour] = Sender(chunks, offer, topic, Window(), now)
        return self._neighbours[neighbour].credit(credit, now)

    def _declines(self, offer: Offer) -> bool:
        """Whether these are differences that `begin` has not taken up, of a model that is still needed."""
        if not offer.manifest or offer.manifest.base is None:
            return False
        if not (download := self.download):
            return True
        if offer.id.sequence == download.id.sequence:
            return offer.id != download.id and not download.done
        return offer.id.sequence > download.id.sequence

    def _layout(self, manifest: Manifest) -> Schema:
        if not manifest.tensors or manifest.schema_hash == self.schema.fingerprint:
            return self.schema
        schema = Schema(manifest.tensors)
        if change := layout.mismatch(self._own_schema, schema):
            raise InputError(change)
        return schema

    def _drop(self, error: InputError) -> None:
        # The coordinator repeats its offer, which starts the download afresh. Without a base, it gets the
        # whole model, in case it is the differences that this client cannot read.
        log.warning("%s: dropped a damaged global model: %s", self._name, error)
        self.download, self._bases = None, {}
