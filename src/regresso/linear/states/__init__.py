"""State-space models of series on a grid of times: level, slope, season and shocks."""
