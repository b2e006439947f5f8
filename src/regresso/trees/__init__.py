"""Regression trees, forests and boosting, grown on histograms."""
