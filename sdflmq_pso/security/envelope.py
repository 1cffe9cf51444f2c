"""Moved. This file goes when its importers have followed."""

# ruff: noqa
# mypy: ignore-errors
from sdflmq_pso.security.seal.envelope import NOBODY, Envelope, Header, SealType as Form

Envelope.card = property(lambda self: self.signer)
