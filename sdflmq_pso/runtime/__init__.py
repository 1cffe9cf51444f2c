"""The threads that join a state machine to the broker, the run folder and the model."""
