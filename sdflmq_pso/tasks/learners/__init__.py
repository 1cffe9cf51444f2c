"""Examples, models and local training, which the built-in tasks share."""
