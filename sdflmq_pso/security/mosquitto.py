"""Moved. This file goes when its importers have followed."""

# ruff: noqa
# mypy: ignore-errors
from sdflmq_pso.security.provision.mosquitto import run_as_owner
