"""A run from its first job to its last model."""
