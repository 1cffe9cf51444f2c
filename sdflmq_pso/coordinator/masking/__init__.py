"""Masked sums, and the budget of differential privacy."""
