"""The public estimators and transformers, found by their base class so that a new one is tested at once."""

from sklearn.base import BaseEstimator

import regresso

CLASSES = [
    found
    for found in (getattr(regresso, name) for name in regresso.__all__)
    if isinstance(found, type) and issubclass(found, BaseEstimator)
]
