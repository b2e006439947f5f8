"""Designs, moments and factors: the rows are read here, and reduced to something small."""
