"""The search for hyperparameters. Each trial is an ordinary run on the connected clients."""
