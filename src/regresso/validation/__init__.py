"""Folds, scores and curves."""
