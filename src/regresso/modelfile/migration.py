"""Bringing the JSON of an earlier format up to the present one. What a format meant is frozen here."""

import re
from typing import Any

Json = dict[str, Any]

# Format 1 held notes as sentences. These are the wordings of its warnings, outside the names in backticks.
_WARNINGS_1 = {
    "leak": "the target away",
    "not validated": "too few rows to validate",
    "undefined errors": "are undefined",
    "not converged": "ran out of",
    "wild rows": "squared error comes from",
    "collinear": "depend on each other",
}


def from_version_1(model: Json) -> Json:
    """The model is changed in place. A file that is not as format 1 has it raises a `ValueError`."""
    try:
        _rename_1(model)
        _describe_1(model)
        _uncertainty_1(model)
    except (AttributeError, KeyError, IndexError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"it lacks what format 1 holds: {error!r}") from error
    return model


def _rename_1(model: Json) -> None:
    model["learner"], model["plot_data"] = model.pop("family"), model.pop("portrait")
    predictor, intervals = model["predictor"], model["intervals"] or {}
    if "doubt" in intervals:
        intervals["extra_share"] = intervals.pop("doubt")
    for own in filter(None, [predictor, predictor.get("readable"), intervals.get("spread")]):
        own["transform"] = transform = own.pop("link")
        transform["function"] = transform.pop("transform", "identity")
        # A term was known by its label.
        ids: dict[str, int] = {}
        for effect in own.get("effects", ()):
            effect["term_id"] = ids.setdefault(effect["term"]["name"], len(ids))
    for curve in filter(None, [*model["curves"], model.get("learning")]):
        curve["setting"], _, curve["term"] = curve.pop("over").partition(" of ")


def _describe_1(model: Json) -> None:
    """Turn what format 1 said in words into fields."""
    loss = model.pop("loss")
    name, _, level = loss.partition(":")
    measure = {"squared": "RMSE", "huber": "Huber loss"}.get(name, "pinball loss")
    quantile = float(level or 0.5) if name in ("quantile", "absolute") else None
    model["objective"] = {
        "name": loss,
        "measure": measure,
        "predicts_mean": name == "squared",
        "quantile": quantile,
    }
    model["outlier_count"] = len(model["outliers"])
    model["notes"] = [{"kind": _kind_1(text), "text": text} for text in model["notes"]]
    coefficients = model["coefficients"]
    if coefficients["method"] == "none":
        coefficients["method"] = None
    # A first coefficient called `intercept` is a column's if the fit's own intercept is exactly zero.
    effects = model["predictor"].get("effects") or [{"term": {"name": ""}}]
    is_column = effects[0]["term"]["name"] == "intercept" and not model["predictor"]["intercept"]
    coefficients["has_intercept"] = coefficients["terms"][:1] == ["intercept"] and not is_column


def _kind_1(text: str) -> str:
    wording = re.sub("`[^`]*`", "", text)
    return next((kind for kind, words in _WARNINGS_1.items() if words in wording), "other")


def _uncertainty_1(model: Json) -> None:
    """Format 1 kept the covariance inside its t intervals, and drew other lines' bands from their standard errors."""
    intervals, coefficients = model["intervals"] or {}, model["coefficients"]
    if intervals.get("type") == "exact":
        model["intervals"] = {"type": "student", "sigma": intervals["sigma"], "dof": intervals["dof"]}
        model["covariance"] = {
            "level": intervals["level"],
            "weight": model["statistics"]["rows"],
            "centre": intervals["centre"],
            "bread": intervals["slopes"],
            "sigma": intervals["sigma"],
        }
        if coefficients["method"] == "classical":
            return
    stderrs = dict(zip(coefficients["terms"], coefficients["stderrs"]))
    effects = {effect["term"]["name"]: effect for effect in model["predictor"].get("effects", ())}
    for term in model["terms"]:
        if "band" not in term and term["name"] in effects and (stderr := stderrs.get(term["name"])):
            term["band"] = _line_band_1(effects[term["name"]], stderr)


def _line_band_1(effect: Json, stderr: float) -> Json | None:
    """A line turns about its mean, so the error of its slope gives the whole band."""
    factors, slope = effect["term"]["factors"], effect["coef"][0]
    basis = factors[0]["basis"]
    if len(factors) > 1 or basis["type"] != "line" or not slope:
        return None
    mean = basis.get("centre", 0.0) + basis.get("scale", 1.0) * effect.get("mean", 0.0) / slope
    step = abs(mean) or 1.0
    return {"at": [mean - step, mean, mean + step], "stderr": [step * stderr, 0.0, step * stderr]}
