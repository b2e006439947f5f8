"""Formulas, and the terms that they and the automatic model build over named columns."""
