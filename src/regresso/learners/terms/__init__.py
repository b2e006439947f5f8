"""Fitting a list of terms under an objective, and describing the fit."""
