"""The public estimators and transformers, found by their base class so that a new one is tested at once."""

from sklearn.base import BaseEstimator

import regresso

# These add only a name to another class.
RENAMED = (regresso.DecisionTreeRegressor, regresso.RandomForestRegressor)
CLASSES = [
    found
    for found in (getattr(regresso, name) for name in regresso.__all__)
    if isinstance(found, type) and issubclass(found, BaseEstimator) and found not in RENAMED
]
