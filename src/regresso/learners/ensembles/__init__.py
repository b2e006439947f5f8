"""Trees, neighbours, smoothers and mixtures fitted to a table, alone or blended."""
