"""Pictures and outlines of trees say what scikit-learn's do."""

import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn import tree
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import regresso
from regresso import DecisionTreeRegressor, RandomForestRegressor, RegressoError

RNG = np.random.default_rng(0)
X = RNG.integers(64, size=(200, 3)) / 8
Y = X @ RNG.random((3, 2)) + RNG.random((200, 2))


def axes():
    return FigureCanvasAgg(Figure()).figure.add_subplot()


def both(y):
    classes = DecisionTreeRegressor, tree.DecisionTreeRegressor
    return [cls(max_depth=3, min_samples_leaf=15).fit(X, y) for cls in classes]


@pytest.mark.parametrize("y", [Y, Y[:, 0]])
@pytest.mark.parametrize(
    "options", [{}, {"max_depth": 1, "spacing": 1, "decimals": 4, "feature_names": list("abc")}]
)
def test_the_outline_is_scikit_learns(y, options):
    ours, theirs = both(y)
    assert regresso.export_text(ours, **options) == tree.export_text(theirs, **options)


@pytest.mark.parametrize(
    "options", [{"filled": True}, {"label": "root", "proportion": True, "impurity": False}]
)
def test_the_boxes_have_scikit_learns_words_and_do_not_overlap(options):
    ours, theirs = both(Y[:, 0])
    found = regresso.plot_tree(ours, feature_names=list("abc"), ax=(ax := axes()), **options)
    expected = tree.plot_tree(theirs, feature_names=list("abc"), ax=axes(), **options)
    assert sorted(text.get_text() for text in found) == sorted(text.get_text() for text in expected)
    ax.figure.canvas.draw()
    boxes = [text.get_bbox_patch().get_window_extent() for text in found[:-2]]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_levels_gaps_and_awkward_names_stay_text(tmp_path):
    frame = pd.DataFrame({"town": ['"Ely\\', "$a^$", "Hay", "Hay", "Hay"], "area": [1, 1, 1, 3, np.nan]})
    model = DecisionTreeRegressor().fit(frame, [20, 20, 1, 5, 1])
    ax = axes()
    drawn = [text.get_text().split("\n")[0] for text in regresso.plot_tree(model, ax=ax)]
    ax.figure.canvas.draw()
    assert drawn[0] == 'town in {"Ely\\, $a^$}' and "area <= 2.0 or missing" in drawn
    assert "not (area <= 2.00 or missing)" in regresso.export_text(model)
    source = regresso.export_graphviz(model, filled=True, rounded=True, leaves_parallel=True)
    assert r'0 [label="town in {\"Ely\\, $a^$}\n' in source and source.count("->") == 4
    regresso.export_graphviz(model, tmp_path / "tree.dot")
    regresso.export_graphviz(model, stream := io.StringIO())
    assert (tmp_path / "tree.dot").read_text() == stream.getvalue() == regresso.export_graphviz(model)


def test_every_kind_of_tree_can_be_drawn():
    x = np.linspace(-1, 1, 100)[:, None]
    for model, last in [
        (DecisionTreeRegressor().fit(X, np.full(200, 2e-7)), "value = 2e-07"),
        (DecisionTreeRegressor(leaf="linear", alpha=0).fit(x, 1 + 2 * np.abs(x)), "value = 1 + 2 * x0"),
        (DecisionTreeRegressor().fit(X, Y), "(...)"),
        (RandomForestRegressor(2, random_state=0).fit(x, 1.0 * (x > 0)).estimators_[1], "value = 1.0"),
    ]:
        found = regresso.plot_tree(model, max_depth=1, filled=True, ax=axes())
        assert [text.get_text() for text in found if text.get_bbox_patch()][-1].endswith(last)


def test_scikit_learns_names_serve_in_pipelines_and_its_graphviz_export():
    ours, theirs = both(Y)
    assert list(make_pipeline(ours, RandomForestRegressor()).named_steps) == [
        "decisiontreeregressor",
        "randomforestregressor",
    ]
    assert tree.export_graphviz(ours).count("->") == theirs.tree_.node_count - 1


def test_bad_arguments_are_named():
    with pytest.raises(NotFittedError):
        regresso.plot_tree(DecisionTreeRegressor())
    with pytest.raises(RegressoError, match="estimators_"):
        regresso.export_text(RandomForestRegressor(1).fit(X, Y))
    with pytest.raises(RegressoError, match="feature_names"):
        regresso.export_graphviz(both(Y)[0], feature_names=["a"])
