"""What a model file holds, and reading and writing it."""
