"""A model as one HTML page, which loads nothing, or as a card in a notebook."""

import os

from regresso.files import replacing
from regresso.modelfile.record import ModelRecord
from regresso.present.training_rows import TrainingRows


def write_report(record: ModelRecord, path: str | os.PathLike[str], kept: TrainingRows | None = None) -> None:
    from regresso.report.page import page_html

    page = page_html(record, kept)
    with replacing(path) as stream:
        stream.write(page.encode())


def notebook_html(record: ModelRecord) -> str:
    from regresso.report.page import card_html

    return card_html(record)
