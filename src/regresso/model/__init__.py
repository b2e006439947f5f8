"""From a table to a validated model: choosing terms, fitting them, intervals, and the model file."""
