"""What an update is, and how updates become a model."""
