"""Everything that a model knows, and its file: versioned JSON with no training rows."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from regresso.bases import Levels
from regresso.errors import ModelFileError, RegressoError
from regresso.files import replacing
from regresso.inference.coefficients import Coefficients
from regresso.linear.solution import Evidence
from regresso.model.additive import Additive
from regresso.model.ensemble import Predictor
from regresso.model.intervals import Calibrated
from regresso.model.learned import Exact, TermSummary
from regresso.model.portrait import Portrait
from regresso.model.schema import Known
from regresso.model.validate import Validation
from regresso.records import Record, require
from regresso.validation.curves import Curve

FORMAT = "regresso-model"
VERSION = 1
MOST_BYTES = 256 * 2**20


class Statistics(Record, frozen=True):
    """Of the training rows, on the link's scale. A figure that is undefined is None."""

    rows: int
    skipped_rows: int
    dof: float | None
    r2: float | None
    adjusted_r2: float | None
    residual_sd: float | None


class Contents(Record, frozen=True):
    target: Known
    columns: tuple[Known, ...]
    family: str
    formula: str | None
    loss: str
    weights: str | None
    predictor: Predictor
    intervals: Calibrated | Exact | None
    coefficients: Coefficients
    terms: tuple[TermSummary, ...]
    statistics: Statistics
    validation: Validation | None
    curves: tuple[Curve, ...]
    evidence: Evidence
    outliers: tuple[str, ...]
    notes: tuple[str, ...]
    portrait: Portrait
    learning: Curve | None = None

    def __post_init__(self) -> None:
        known, needed = {column.name: column for column in self.columns}, set(self.predictor.columns())
        additive = self.predictor if isinstance(self.predictor, Additive) else None
        if isinstance(self.intervals, Exact):
            size = sum(effect.term.size for effect in additive.effects) if additive else -1
            require(len(self.intervals.centre) == size, "the intervals do not match the terms")
        elif self.intervals:
            needed |= set(self.intervals.columns())
        require(needed <= set(known), "a term uses a column that is not described")
        require(
            {term.name for term in self.terms}
            == set(additive.named if additive else self.predictor.columns()),
            "the summaries do not match the terms",
        )
        for factor in self.predictor.factors():
            column = known.get(factor.arguments[0].name)
            if isinstance(factor.basis, Levels) and column and column.levels:
                require(
                    np.isin(factor.basis.values, np.arange(len(column.levels))).all(), "a level has no label"
                )

    def additive(self, what: str) -> Additive:
        """The predictor, for something that needs a sum of terms."""
        if not isinstance(self.predictor, Additive):
            raise RegressoError(
                f"{what} are for the automatic, linear and formula models; the {self.family} model has no terms."
            )
        return self.predictor


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    written_by: str
    model: Contents


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise NotImplementedError(type(value))


def _array(kind: type, value: Any) -> np.ndarray:
    array = np.array(value)
    require(isinstance(value, list) and array.dtype.kind in "fi", "expected an array of numbers")
    return array.astype(np.float64)


def save(contents: Contents, path: str | os.PathLike[str]) -> None:
    from regresso import __version__

    encoded = msgspec.json.encode(
        _File(FORMAT, VERSION, f"regresso {__version__}", contents), enc_hook=_plain
    )
    _decode(encoded, "the new model")  # Never replace a good file with one that cannot be read back.
    with replacing(path) as stream:
        stream.write(encoded + b"\n")


def read(path: str | os.PathLike[str]) -> Contents:
    try:
        with Path(path).expanduser().open("rb") as stream:
            return _decode(stream.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise ModelFileError(f"Cannot read the model file {path}: {error.strerror or error}.") from error


def _decode(encoded: bytes, label: str) -> Contents:
    if len(encoded) > MOST_BYTES:
        raise ModelFileError(f"{label} is larger than the limit for a model file, {MOST_BYTES // 2**20} MB.")
    try:
        encoded = encoded.decode("utf-8-sig").encode()
        header = msgspec.json.decode(encoded, type=_Header)
        require(header.format == FORMAT and header.version >= 1, "its format is unknown")
        if header.version <= VERSION:
            return msgspec.json.decode(encoded, type=_File, dec_hook=_array).model
    except (ValueError, RecursionError, OverflowError) as error:
        raise ModelFileError(
            f"{label} is damaged, or is not a regresso model ({error}). Fit and save it again."
        ) from error
    raise ModelFileError(
        f"{label} has format version {header.version}, which is newer than this release reads ({VERSION}). "
        "Upgrade regresso."
    )
