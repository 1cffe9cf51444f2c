"""A service's live version on its way to a client. Only a whole one is handed on."""

from sdflmq_pso.client.commands import Install, Installed
from sdflmq_pso.client.download import Download
from sdflmq_pso.client.global_model import GlobalModel
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import LIVE, Job
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer
from sdflmq_pso.tensors.schema import Schema


class LiveDownload:
    """It outlasts jobs and coordinators. `installed` is what this client has, and what it uses."""

    def __init__(self, name: str, session: str, topics: Topics) -> None:
        self.installed, self.installs = Installed(), 0
        self._name, self._session, self._topics = name, session, topics
        # The latest version that was offered. Once it is whole, it is kept for the neighbours at a site.
        self._id: MessageId | None = None
        self._model: GlobalModel | None = None
        self._installing = False

    @property
    def download(self) -> Download | None:
        """The one under way."""
        download = self._model.download if self._model else None
        return download if download and not download.done else None

    def receive(self, sender: str, message: Offer | Chunk | Credit, job: Job, now: float) -> list[Publish]:
        """The message's id must be of the coordinator that gave `job`."""
        if sender == COORDINATOR and isinstance(message, Offer):
            self._begin(message, job)
        if not (self._model and self._id and self._id.session == job.session):
            return []
        if isinstance(message, Credit):
            return self._model.relay(sender, message, now)
        return self._model.receive(sender, message)

    def resume(self) -> list[Publish]:
        return self.download.resume() if self.download else []

    def next_command(self) -> Install | None:
        """One at a time, so that versions are installed in the order in which they went live."""
        if self._installing or not (self._model and self._model.unloaded):
            return None
        content, self._model.unloaded, self._installing = self._model.unloaded, None, True
        return Install(content.pools["uint8"])

    def done(self, installed: Installed) -> None:
        self.installed, self._installing = installed, False
        self.installs += 1

    def _begin(self, offer: Offer, job: Job) -> None:
        known, tensors = self._id, offer.manifest.tensors if offer.manifest else ()
        if not known or known.session != offer.id.session or known.sequence < offer.id.sequence:
            if [(spec.name, spec.dtype) for spec in tensors] != [(LIVE, "uint8")]:
                return
            try:
                self._model = GlobalModel(self._name, self._session, self._topics, job, Schema(tensors))
            except InputError:
                return
            self._id = offer.id
        if self._model and offer.id == self._id:
            self._model.begin(offer)
