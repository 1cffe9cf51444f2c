"""The global model on its way to the clients."""
