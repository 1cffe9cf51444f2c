"""A client that takes readings from sensors' topics, trains on them, and publishes answers."""
