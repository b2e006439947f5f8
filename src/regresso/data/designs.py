"""Terms on rows as a design matrix, and keeping their values for the next fit to the same rows."""

from collections.abc import Iterable, Sequence

from regresso.data.rows import Rows
from regresso.linalg.designs.terms import TermDesign
from regresso.terms.term import BoundTerm, Term

# Up to this many rows, the values of splines and levels are kept between passes. More would take too much memory.
KEPT_ROWS = 100_000
# Up to this many, so are those of lines, as the calls that compute them then cost more than the arithmetic.
FEW_ROWS = 2000


def design_of(rows: Rows, terms: Sequence[Term]) -> TermDesign:
    """A design that computes its columns anew in every pass."""
    return TermDesign([BoundTerm(term, rows.inputs) for term in terms], rows.count)


class DesignCache:
    """Designs on one set of rows. A search fits most of its terms again and again, and evaluates each once."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._keep = rows.count <= KEPT_ROWS and rows.positions is None
        self._bound: dict[Term, BoundTerm] = {}
        self._latest: tuple[list[Term], TermDesign] | None = None

    def design(self, terms: Sequence[Term]) -> TermDesign:
        if self._latest and self._latest[0] == list(terms):
            return self._latest[1]
        for term in terms:
            if term not in self._bound:
                is_kept = term.width < term.size or self._rows.count <= FEW_ROWS
                self._bound[term] = BoundTerm(term, self._rows.inputs, self._keep and is_kept)
        design = TermDesign([self._bound[term] for term in terms], self._rows.count, self._keep)
        self._latest = list(terms), design
        return design

    def keep_only(self, terms: Iterable[Term]) -> None:
        self._latest = None
        self._bound = {term: self._bound[term] for term in terms if term in self._bound}
