"""`TreeRegressor` and `ForestRegressor`."""
