import multiprocessing

import numpy as np
import pandas as pd
import pytest

import regresso
from regresso.runtime import forks

TABLE = pd.DataFrame(
    {"x": np.arange(60.0), "g": ["north", "south"] * 30, "y": np.arange(60.0) + np.tile([0, 5], 30)}
)


def slopes(data):
    return regresso.fit(data, "y", model="linear").coefficients["estimate"].to_list()[1:]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="the system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_fits_plain_text_and_does_not_hang_on_a_file(tmp_path, monkeypatch):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False)
    assert slopes(path) == pytest.approx([1, 5])
    monkeypatch.setattr(forks, "PATIENCE_SECONDS", 0.3)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(slopes, [TABLE]).get(60) == pytest.approx([1, 5])
        with pytest.raises(regresso.RegressoError, match="spawn"):
            child.apply_async(slopes, [path]).get(60)
