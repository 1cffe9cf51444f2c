"""Rounds that do not wait for their slowest clients."""
