"""Roles outside any tree: their client answers the coordinator alone."""

from typing import Any

from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import Phase, Role
from sdflmq_pso.tensors.codecs import exact


def lone_role(state: CoordinatorState, name: str, id: MessageId, phase: Phase, **fields: Any) -> Role:
    """For the present global model. It grants no credit, so no client sends a chunk unasked."""
    assert state.broadcast
    member = state.roster.members[name]
    return Role(
        to=member.presence.incarnation,
        id=id,
        phase=phase,
        model=state.broadcast.id.sequence,
        parent=None,
        slot=None,
        children={},
        codec=exact(state.session.codec),
        chunk_bytes=state.chunk_bytes,
        streaming=True,
        alone=member.alone,
        **fields,
    )


def send_role(state: CoordinatorState, name: str, role: Role) -> None:
    member = state.roster.members[name]
    member.busy, member.last_role = True, role.id
    state.outbox.append(Publish(member.topics.role(name), role))
