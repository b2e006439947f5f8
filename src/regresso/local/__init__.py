"""Predictions from nearby rows: neighbours, kernel smoothers, lowess and Gaussian mixtures."""
