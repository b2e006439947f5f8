"""scikit-learn classes: thin covers over the solvers, and the only importers of scikit-learn."""
