"""Made-up rows that are spread as the training rows were, over which predictions can be averaged."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from regresso.modelfile.population import Population
from regresso.present.profiles.crowds import groups_of
from regresso.present.profiles.variable import Variable

# In weighting the rows, this share of a mismatch is let stand, so that the weights never rest on a few rows.
RIDGE = 0.003
NEWTON_STEPS = 10


def _is_quantity(variable: Variable) -> bool:
    return variable.levels is None and not variable.is_few


class StandIns:
    """`count` rows with the population's marginals and correlations. The same model always gives the same rows."""

    def __init__(self, variables: Mapping[str, Variable], population: Population | None, count: int) -> None:
        self.variables, self.count = variables, count
        rng = np.random.default_rng(0)
        self._correlations = population.correlation_matrix() if population else np.eye(1)
        self._names = list(population.marginals)[: population.correlated] if population else []
        if not set(self._names) <= set(variables):
            self._names = []
        self._scores = self._correlated_scores(rng) if self._names else {}
        self.inputs: dict[str, np.ndarray] = {}
        for name, variable in variables.items():
            if population and name in population.means:
                self.inputs[name] = np.full(count, population.means[name])
                continue
            # One value from each of as many equal shares of the rows keeps the marginal, in the copula's order.
            ranks = self._scores[name].argsort().argsort() if name in self._scores else rng.permutation(count)
            within = rng.random(count) if variable.is_date or variable.marginal.unlisted else 0.5
            self._scores[name] = ndtri(np.clip((ranks + within) / count, 1e-9, 1 - 1e-9))
            self.inputs[name] = variable.at_scores(self._scores[name])
            self.inputs[name][rng.permutation(count)[: round(count * variable.marginal.missing)]] = np.nan

    def _correlated_scores(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        noise = rng.normal(size=(self.count, len(self._names)))
        noise = np.linalg.qr(noise - noise.mean(axis=0))[0]
        # Ties blur a column's scores and weaken its correlations, by a factor that its marginal tells.
        fine = ndtri((np.arange(1000) + 0.5) / 1000)
        kept = np.array([self._kept_correlation(self.variables[name], fine) for name in self._names])
        latent = np.clip(self._correlations / np.outer(kept, kept), -1, 1)
        np.fill_diagonal(latent, 1.0)
        sizes, vectors = np.linalg.eigh(latent)
        return dict(zip(self._names, (vectors * np.sqrt(np.maximum(sizes, 1e-9))) @ vectors.T @ noise.T))

    @staticmethod
    def _kept_correlation(variable: Variable, fine: np.ndarray) -> float:
        if not variable.marginal.is_discrete or variable.marginal.unlisted:
            return 1.0
        members = np.searchsorted(np.cumsum(variable.atoms[1])[:-1], ndtr(fine))
        means = np.bincount(members, fine) / np.maximum(np.bincount(members), 1)
        return max(float(means[members].std()), 0.3)

    def companions(self, name: str) -> dict[str, float]:
        """The other quantities that must move with this one, each with its correlation with it.

        They are those that move almost in step with it, or with another of them. To leave out the latter would
        pull a close pair apart, and so make up impossible rows.
        """
        if name not in self._names or not _is_quantity(self.variables[name]):
            return {}
        at = self._names.index(name)
        members = np.flatnonzero(self._groups == self._groups[at]).tolist()
        return {self._names[own]: float(self._correlations[at, own]) for own in members if own != at}

    @cached_property
    def _groups(self) -> np.ndarray:
        return groups_of(
            self._correlations, np.array([_is_quantity(self.variables[name]) for name in self._names])
        )

    def moved(self, name: str, values: np.ndarray, companion: str) -> np.ndarray:
        """A companion's values, by each of the column's and by row. Each row keeps its own departure from the pair."""
        change = self.variables[name].scores_of(values)[:, None] - self._scores[name]
        scores = self._scores[companion] + self.companions(name)[companion] * change
        # A companion that moved in whole steps would put teeth into the profile.
        found = self.variables[companion].at_scores(np.nan_to_num(scores), in_steps=False)
        return np.where(np.isnan(self.inputs[companion]), np.nan, found)


def calibrated_weights(misses: list[np.ndarray], count: int) -> np.ndarray:
    """The weights, nearest to even by entropy, under which each of the `misses` averages zero (Deville and Särndal)."""
    X = np.nan_to_num(np.array(misses).reshape(-1, count), posinf=0.0, neginf=0.0)
    X = X / (np.abs(X).max(axis=1, keepdims=True, initial=0.0) + 1e-300)
    # What the rows cannot average to zero, even nearly, would only put all of the weight on a few of them.
    X = X[np.abs(X.mean(axis=1)) < X.std(axis=1) / 2]
    X, tilt = X / X.std(axis=1, keepdims=True), np.zeros(len(X))
    for _ in range(NEWTON_STEPS if len(X) else 0):
        weights = softmax(tilt @ X)
        centred = X - (X @ weights)[:, None]
        step = np.linalg.solve(
            (centred * weights) @ centred.T + RIDGE * np.eye(len(X)), X @ weights + RIDGE * tilt
        )
        tilt -= step / max(1.0, np.abs(step @ X).max() / 2)
    return softmax(tilt @ X)
