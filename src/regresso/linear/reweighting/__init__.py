"""The one loop that minimises any objective, and the systems of equations that it steps with."""
