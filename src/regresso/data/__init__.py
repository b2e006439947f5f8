"""A table as numbers to learn from: its schema, its rows, and the sample and parts of a long one."""
