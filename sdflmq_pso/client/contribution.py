"""What a client makes of its own update before that enters a sum, and what kind of sum it is."""

from typing import Any

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.global_model import GlobalModel
from sdflmq_pso.protocol.fields import MAX_EXAMPLES
from sdflmq_pso.protocol.messages import Job, Role
from sdflmq_pso.protocol.transfer.collector import Expected


class Contribution:
    def __init__(self, job: Job) -> None:
        self._job = job

    def about(self, update: Update, role: Role, model: GlobalModel) -> dict[str, Any]:
        """The fields of the answer to a role with `train_only`."""
        examples = min(update.examples, self._job.max_examples or MAX_EXAMPLES)
        return {"steps": update.steps, "examples": examples} if role.budget else {}

    def accepts(self, role: Role) -> bool:
        return True

    def owes_more(self, role: Role) -> bool:
        """Whether the round still needs this client after its update is in."""
        return False

    def outgoing(self, update: Update, role: Role, model: GlobalModel) -> Update:
        return model.pipeline.encode(update, role.scale) if model.pipeline else update

    def sum(self, role: Role, model: GlobalModel) -> tuple[Expected, Reducer]:
        expected = Expected.of(role.phase, model.schema, role.codec, role.chunk_bytes, model.pipeline)
        return expected, AGGREGATIONS[self._job.aggregation].reducer(model.schema)
