"""The folder of a closed federation: a CA, the identities and the brokers' files."""

from sdflmq_pso.security.provision.folder import provision

__all__ = ["provision"]
