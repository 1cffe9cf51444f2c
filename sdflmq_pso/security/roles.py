"""The identities that every provisioned federation has beside its clients."""

from sdflmq_pso.protocol.topics import COORDINATOR

OPERATOR = "operator"
STAFF = (COORDINATOR, OPERATOR)


def role_of(name: str) -> str:
    return name if name in STAFF else "client"
