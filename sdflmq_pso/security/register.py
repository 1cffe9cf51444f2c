"""Moved. This file goes when its importers have followed."""

# ruff: noqa
# mypy: ignore-errors
from sdflmq_pso.security.roles import OPERATOR
