"""The kinds of standard errors that can be asked for."""

from dataclasses import dataclass

from regresso.errors import RegressoError, suggest

KINDS = ("classical", "hc1", "hc3", "hac", "cluster")


@dataclass(frozen=True)
class Errors:
    """One of the `KINDS`, or "bayesian" for a posterior. Newey and West's, "hac", may be given their `lags`."""

    kind: str
    lags: int | None = None

    @classmethod
    def named(cls, name: object) -> "Errors":
        kind, colon, lags = str(name).lower().partition(":")
        if kind not in KINDS:
            advice = "Did you mean `hc1`?" if kind in ("robust", "hc0") else suggest(kind, KINDS)
            raise RegressoError(f"There are no `{name}` standard errors. {advice}")
        if colon and not (kind == "hac" and lags.isdecimal() and len(lags) < 10):
            raise RegressoError(
                f"`{name}` is not understood. Only `hac` takes a number, its lags, as in `hac:4`."
            )
        return cls(kind, int(lags) if colon else None)
