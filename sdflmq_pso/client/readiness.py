"""A client's answer to a job, with a long schema in pages."""

from sdflmq_pso.client.commands import Prepared
from sdflmq_pso.protocol.messages import JobAssignment, Readiness
from sdflmq_pso.tensors.schema import Spec

# What a tensor's entry takes beside its names and its shape.
_ENTRY_BYTES = 70


def readiness(prepared: Prepared, assignment: JobAssignment, holds: tuple[int, ...] = ()) -> Readiness:
    job, schema = assignment.job, prepared.schema
    answer = Readiness(
        session=job.session,
        job=job.number,
        survey=prepared.survey,
        tensors=schema.specs if schema else None,
        evaluates=prepared.evaluates,
        failure=prepared.failure,
        first_weights=prepared.first_weights,
        frozen_base=prepared.frozen_base,
        holds=holds or None,
    )
    if not schema:
        return answer
    page = _page(schema.specs[assignment.offset or 0 :], assignment.page_bytes)
    if len(page) == len(schema.specs):
        return answer
    paging = {"schema_hash": schema.fingerprint, "offset": assignment.offset, "total": len(schema.specs)}
    return answer.model_copy(update=paging | {"tensors": None if assignment.offset is None else page})


def _page(specs: tuple[Spec, ...], room: int) -> tuple[Spec, ...]:
    for count, spec in enumerate(specs):
        room -= _ENTRY_BYTES + len(f"{spec.name}{spec.shape}{spec.aliases}".encode())
        if room < 0 and count:
            return specs[:count]
    return specs
