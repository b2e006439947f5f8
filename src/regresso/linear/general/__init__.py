"""Any loss with any penalty, by the solver that suits the pair."""
