"""Moved. This file goes when its importers have followed."""

# ruff: noqa
# mypy: ignore-errors
from sdflmq_pso.security.seal.coordinator import SealedCoordinator, sealed_config as sealed_session
