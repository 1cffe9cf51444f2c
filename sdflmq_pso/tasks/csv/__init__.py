"""The task `csv`. Users' own tables."""
