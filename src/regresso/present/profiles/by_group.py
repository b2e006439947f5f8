"""The profile of the column by which a model was fitted.

Each group is averaged over its own rows. Its fit knows nothing of the others', which may lie far from them.
"""

import numpy as np

from regresso.modelfile.record import ModelRecord
from regresso.present.groups import first_groups
from regresso.present.profiles.averaging import NOTHING, Profiler, Setting


def group_averages(
    record: ModelRecord, most: int, setting: Setting | None = None, level: float = 0.95
) -> np.ndarray:
    """Rows for the average and its band: the first groups at the `setting`'s first point, then at its next."""
    setting, found = setting or Setting({NOTHING: np.zeros(1)}), []
    for _, own in first_groups(record, most):
        profiler = Profiler(own)
        known = {name: values for name, values in setting.values.items() if name in profiler.variables}
        found.append(profiler.banded(Setting(known or {NOTHING: np.zeros(setting.count)}), level))
    return np.stack(found, axis=2).reshape(3, -1)
