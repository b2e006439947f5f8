"""`regresso.fit`, the `Model` that it returns, and scoring new rows."""
