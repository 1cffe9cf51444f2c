"""Moved. This file goes when its importers have followed."""

# ruff: noqa
# mypy: ignore-errors
from sdflmq_pso.security.seal.key_files import Revocations, has_keys, load_keys
