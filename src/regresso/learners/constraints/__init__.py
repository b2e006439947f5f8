"""Holding a fit of terms to a shape: rising, falling, convex or concave in a column."""
