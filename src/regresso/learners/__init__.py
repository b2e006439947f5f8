"""The ways of learning a predictor from rows. `catalogue` lists them."""
