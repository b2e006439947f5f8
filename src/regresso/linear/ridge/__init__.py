"""Ridge along a path of penalties, and choosing among them."""
