"""Design matrices, one for each way of storing or computing the columns."""
