"""Rating tables: a base value and a table for each term, from which a person can work out the prediction."""

import os

from regresso.export.tables.pages import distance_in_words, pages_of
from regresso.export.tables.rating import rate
from regresso.export.tables.writing import writer_for
from regresso.modelfile.record import ModelRecord


def export_tables(record: ModelRecord, path: str | os.PathLike[str] | None) -> str:
    """Write the tables, and say how far they are from `predict`."""
    write = writer_for(path)
    rating = rate(record)
    write(pages_of(record, rating))
    return distance_in_words(rating.distance) + "\n"
