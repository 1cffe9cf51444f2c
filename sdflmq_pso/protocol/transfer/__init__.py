"""A model on its way between any two parties."""
