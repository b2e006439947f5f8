"""The model that a formula describes."""
