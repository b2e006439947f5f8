import numpy as np
import pytest

import regresso
from regresso.present.curves import fit_view
from tests.learners.curves.assays import assay, fitted
from tests.report.pages import report


@pytest.mark.parametrize("formula", ["y ~ logistic4(x)", "log(y) ~ logistic4(x)"])
def test_the_points_that_are_drawn_lie_where_the_rows_do(formula):
    table = assay()
    view = fit_view(fitted(table, formula).record)
    assert view.scatter.is_log and view.counts.sum() == 27
    across = np.abs(view.scatter.places(table["x"])[:, None] - view.x) / np.ptp(view.at)
    assert np.hypot(across, (table["y"][:, None] - view.y) / np.ptp(table["y"])).min(axis=1).max() < 0.025


def test_a_saved_curve_is_drawn_with_its_residuals_and_holds_no_row(tmp_path):
    table = assay()
    fitted(table | {"<dose>": table["x"]}, "y ~ logistic4(`<dose>`)", sigma="sigma", folds=None).save(
        tmp_path / "m.json"
    )
    model = regresso.load(tmp_path / "m.json")
    page = report(model, tmp_path)
    for text in ("The curve through the data", "Its residuals", "(ec50/<dose>)^hill", "profile", "χ²"):
        assert text in page.text
    assert not any(repr(y)[:9] in (tmp_path / "m.json").read_text() for y in table["y"].tolist())
    top, foot = model.plot().axes
    assert top.get_xscale() == "log" and foot.get_xticklabels()[0].get_text() == "0"
    drawn = model.effect("<dose>")
    expected = model.predict_interval({"<dose>": drawn["value"]}, 0.95, "mean")
    np.testing.assert_allclose(drawn.select("lower", "upper").to_numpy().T, expected)


@pytest.mark.parametrize(
    ("formula", "start", "rows"),
    [
        ("y ~ a * x^b + c * w", "a=1,b=1,c=0", 27),
        ("y ~ michaelis_menten(x)", None, 3),
        ("y ~ exp_decay(w)", None, 27),
    ],
)
def test_other_curves_have_a_page_and_a_plot(formula, start, rows, tmp_path):
    model = fitted(
        {name: own[:: 27 // rows] for name, own in assay().items()}, formula, start=start, folds=None
    )
    page = report(model, tmp_path)
    assert "The curve" in page.text and ("What it predicts" in page.text) == ("c * w" in formula)
    assert model.plot().axes


def test_a_plate_draws_and_lists_each_group(tmp_path):
    wells = [assay(seed) for seed in range(3)]
    table = {name: np.concatenate([well[name] for well in wells])[:-25] for name in wells[0]}
    table["well"] = np.repeat(["<A1>", "A2", "A3"], 27)[:-25]
    plate, alone = fitted(table, by="well", sigma="sigma"), fitted(wells[1], sigma="sigma")
    found = plate.coefficients.filter(well="A2").drop("well", "term").to_numpy()
    np.testing.assert_allclose(found, alone.coefficients.drop("term").to_numpy(), rtol=1e-8)
    page = report(plate, tmp_path)
    assert all(
        text in page.text for text in ("Each group's fit", "<A1>", f"{found[2, 0]:.4g} ({found[2, 3]:.3g} to")
    )
    assert [panel.get_title("left") for panel in plate.plot().axes] == ["<A1>", "A2"]
    assert "Each group's fit" in report(fitted(table, "y ~ x", by="well"), tmp_path).text
