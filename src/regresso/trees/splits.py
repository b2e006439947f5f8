"""How a node's split is written as a whole number and a threshold, both in `Nodes` and by the kernels."""

import numpy as np

LEAF = -1
# The flags in a split's two lowest bits: missing values go right; the split is by a list of levels.
MISSING_RIGHT = 1
BY_LEVEL = 2
LARGEST = float(np.finfo(np.float64).max)  # The threshold that parts missing values from all others.
