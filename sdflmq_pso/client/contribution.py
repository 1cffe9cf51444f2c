"""What a client makes of its own update before that enters a sum, and what kind of sum it is."""

from dataclasses import replace
from typing import Any

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.bounds import Bounds
from sdflmq_pso.aggregation.differences import stretch
from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.global_model import GlobalModel
from sdflmq_pso.protocol.collector import Expected
from sdflmq_pso.protocol.fields import MAX_EXAMPLES
from sdflmq_pso.protocol.messages import Job, Role


class Contribution:
    # Whether what the client has trained must never be seen alone.
    hides = False

    def __init__(self, job: Job) -> None:
        self._aggregation = AGGREGATIONS[job.aggregation]
        self._bounds = Bounds(job.clip, job.max_examples)
        # Whether the client has to keep the global model beside its own.
        self.uses_model = self._aggregation.uses_model or bool(job.clip) or job.scales

    def about(self, update: Update, role: Role, model: GlobalModel) -> dict[str, Any]:
        """The fields of the notice that answers a role with `hold`."""
        examples = min(update.examples, self._bounds.max_examples or MAX_EXAMPLES)
        return {"steps": update.steps, "examples": examples} if role.budget else {}

    def ready(self, role: Role) -> bool:
        """Whether this role can be taken up."""
        return True

    def owes_more(self, role: Role) -> bool:
        """Whether the round still needs this client after its update is in."""
        return False

    def outgoing(self, update: Update, role: Role, model: GlobalModel) -> Update:
        if role.phase != "train" or not update.weights:
            return update
        if role.scale != 1 and model.kept:
            update = replace(update, weights=stretch(update.weights, model.kept, role.scale, buffers=False))
        return self._aggregation.encode(self._bounds.limit(update, model.kept), model.kept)

    def sum(self, role: Role, model: GlobalModel) -> tuple[Expected, Reducer]:
        expected = Expected(
            model.schema,
            role.codec,
            role.chunk_bytes,
            model.finite_check,
            model.kept,
            by_client=role.phase in ("validation", "test"),
            bounds=self._bounds if role.phase == "train" else Bounds(),
        )
        return expected, self._aggregation.reducer(model.schema)
