"""A model in use: how it does on new rows, how those have drifted, and fitting it to them again."""
