"""A model's prediction for one row as a graph: the export's own recipe, and the trees that exports leave out."""

from collections.abc import Mapping

import numpy as np

from regresso import graph
from regresso.data.schema import ColumnSchema
from regresso.export.quantities import quantity
from regresso.export.recipe import recipe, recipe_of
from regresso.graph import Node, node, total, where
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.ensemble import LEAST_SHARE_OF_READABLE, Ensemble, Member, Predictor
from regresso.predictors.transform import TargetTransform
from regresso.tables import ColumnType
from regresso.terms.expression import CENTRE
from regresso.trees.boosting import Boosted
from regresso.trees.forest import Forest
from regresso.trees.nodes import Nodes
from regresso.trees.tree import Tree

Schemas = Mapping[str, ColumnSchema]
# A column that stands for another model's prediction, until that is put in its place.
CENTRE_SCHEMA = ColumnSchema(CENTRE, ColumnType("number"))


def sum_of(effects: tuple[Effect, ...], schemas: Schemas, intercept: float = 0.0) -> Node:
    return recipe(Additive(intercept, effects, TargetTransform()), {**schemas, CENTRE: CENTRE_SCHEMA})


def with_centre(root: Node, centre: Node) -> Node:
    done = {node("input", data=CENTRE_SCHEMA): centre}

    def rebuilt(part: Node) -> Node:
        if part not in done:
            arguments = tuple(map(rebuilt, part.arguments))
            done[part] = (
                part if arguments == part.arguments else node(part.operation, *arguments, data=part.data)
            )
        return done[part]

    return rebuilt(root)


def limited(transform: TargetTransform, y: Node) -> Node:
    y = y if transform.lowest is None else graph.most(y, transform.lowest)
    return y if transform.highest is None else graph.least(y, transform.highest)


def nodes_of(member: Member) -> Nodes | None:
    """None unless it is made of trees whose leaves are constants."""
    engine = member.engine
    if isinstance(engine, Forest | Boosted) or (isinstance(engine, Tree) and engine.slopes is None):
        return engine.nodes
    return None


def _member(member: Member, schemas: Schemas) -> Node:
    """A tree's features are its variables as they are, and it has a way of its own for a missing one."""
    engine, known = member.engine, {**schemas, CENTRE: CENTRE_SCHEMA}
    assert isinstance(engine, Tree | Forest | Boosted)
    features = (quantity(feature.term.arguments[0], known) for feature in member.features)
    summed = node("trees", *(where(x.gap, node("none"), x.value) for x in features), data=engine.nodes)
    summed = summed / len(engine.nodes.sizes) if isinstance(engine, Forest) else summed
    summed += engine.base if isinstance(engine, Boosted) else 0.0
    return summed + node("input", data=CENTRE_SCHEMA) if member.on_residuals else summed


def _ensemble(predictor: Ensemble, schemas: Schemas) -> Node:
    parts = [_member(member, schemas) * member.share for member in predictor.members]
    if not predictor.readable:
        return limited(predictor.transform, total(parts))
    readable = recipe(predictor.readable, schemas)
    found = with_centre(total([readable * predictor.readable_share, *parts]), readable)
    if predictor.transform.function != "identity":
        found = graph.most(found, readable * LEAST_SHARE_OF_READABLE)
    return limited(predictor.transform, found)


def rate_of(predictor: Predictor, schemas: Schemas) -> Node | None:
    """`predictor.predict`. There is none for a model that looks up training rows or mixes distributions."""
    if isinstance(predictor, Ensemble):
        return _ensemble(predictor, schemas) if all(map(nodes_of, predictor.members)) else None
    return recipe_of(predictor, schemas, None)


def exposure_of(name: str | None, schemas: Schemas) -> Node:
    if not name:
        return graph.number(1)
    amount = node("input", data=schemas[name])
    return where(amount < 0, node("none"), amount)


def indicator(effect: Effect) -> Effect:
    """It is 1 for a level that the term has not met, and otherwise 0."""
    return Effect(effect.term, np.zeros(effect.term.size), 1.0)
