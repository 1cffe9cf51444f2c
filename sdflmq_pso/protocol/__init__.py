"""Every topic and message, and the transfer of a model between any two parties."""
