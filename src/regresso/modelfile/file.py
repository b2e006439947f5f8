"""A model as a file: versioned JSON with no training rows."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from regresso.errors import ModelFileError
from regresso.files import replacing
from regresso.modelfile.migration import from_version_1
from regresso.modelfile.record import ModelRecord
from regresso.records import require

FORMAT = "regresso-model"
VERSION = 2
MOST_BYTES = 256 * 2**20


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    written_by: str
    model: ModelRecord


class _Matrix(msgspec.Struct, forbid_unknown_fields=True):
    """The numbers are little-endian, row after row. JSON holds bytes as base64."""

    shape: tuple[int, int]
    float64: bytes


def _plain(value: Any) -> Any:
    """As bytes a matrix is shorter and quicker to read, unless it holds counts. An empty one keeps its shape."""
    if isinstance(value, np.ndarray) and value.ndim == 2 and (not value.size or (value % 1).any()):
        return {"shape": value.shape, "float64": value.astype("<f8").tobytes()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise NotImplementedError(type(value))


def _array(kind: type, value: Any) -> np.ndarray:
    if isinstance(value, dict):
        packed = msgspec.convert(value, _Matrix)
        array = np.frombuffer(packed.float64, "<f8").reshape(packed.shape)
        require(np.isfinite(array).all(), "expected a matrix of finite numbers")
    else:
        array = np.array(value)
        require(isinstance(value, list) and array.dtype.kind in "fi", "expected an array of numbers")
    return array.astype(np.float64)


def save(record: ModelRecord, path: str | os.PathLike[str]) -> None:
    from regresso import __version__

    encoded = msgspec.json.encode(_File(FORMAT, VERSION, f"regresso {__version__}", record), enc_hook=_plain)
    _decode(encoded, "the new model")  # Never replace a good file with one that cannot be read back.
    with replacing(path) as stream:
        stream.write(encoded + b"\n")


def read(path: str | os.PathLike[str]) -> ModelRecord:
    try:
        with Path(path).expanduser().open("rb") as stream:
            return _decode(stream.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise ModelFileError(f"Cannot read the model file {path}: {error.strerror or error}.") from error


def _decode(encoded: bytes, label: str) -> ModelRecord:
    if len(encoded) > MOST_BYTES:
        raise ModelFileError(f"{label} is larger than the limit for a model file, {MOST_BYTES // 2**20} MB.")
    try:
        encoded = encoded.decode("utf-8-sig").encode()
        header = msgspec.json.decode(encoded, type=_Header)
        require(header.format == FORMAT and header.version >= 1, "its format is unknown")
        if header.version == 1:
            model = from_version_1(msgspec.json.decode(encoded)["model"])
            return msgspec.convert(model, ModelRecord, dec_hook=_array)
        if header.version == VERSION:
            return msgspec.json.decode(encoded, type=_File, dec_hook=_array).model
    except (ValueError, RecursionError, OverflowError) as error:
        raise ModelFileError(
            f"{label} is damaged, or is not a regresso model ({error}). Fit and save it again."
        ) from error
    raise ModelFileError(
        f"{label} has format version {header.version}, which is newer than this release reads ({VERSION}). "
        "Upgrade regresso."
    )
