"""The task `mlp`. Images and a perceptron."""
