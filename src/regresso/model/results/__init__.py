"""What is asked of fitted models without any rows: their tables, their tests, and several side by side."""
