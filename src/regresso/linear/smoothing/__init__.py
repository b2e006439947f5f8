"""Penalised terms, whose smoothness is chosen by restricted maximum likelihood."""
