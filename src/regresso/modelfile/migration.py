"""Bringing the JSON of an earlier format up to the present one."""

from typing import Any

Json = dict[str, Any]


def from_version_1(model: Json) -> Json:
    """The model is changed in place."""
    model["learner"], model["plot_data"] = model.pop("family"), model.pop("portrait")
    predictor, intervals = model["predictor"], model["intervals"] or {}
    for own in filter(None, [predictor, predictor.get("readable"), intervals.get("spread")]):
        own["transform"] = transform = own.pop("link")
        transform["function"] = transform.pop("transform", "identity")
        # In format 1, the layers of one term were told by their name.
        ids: dict[str, int] = {}
        for effect in own.get("effects", ()):
            effect["term_id"] = ids.setdefault(effect["term"]["name"], len(ids))
    return model
