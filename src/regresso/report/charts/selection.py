"""Which charts show what a model predicts. The page and `Model.plot` draw the same ones."""

from functools import cached_property

from regresso.data.rows import Rows
from regresso.modelfile.record import ModelRecord
from regresso.present.curves import fit_view, group_fits
from regresso.present.forecasts import LEVEL, ForecastView, forecast_views
from regresso.present.groups import group_count
from regresso.present.profiles.leading import Leading
from regresso.present.profiles.pairs import pair_views
from regresso.report.chart import Band, Chart, Line, Mark
from regresso.report.charts import fits, profiles

# A plate's curves are drawn up to this many, which is a whole one of 96 wells.
MOST_CURVES = 96
# Of many series, so many are drawn.
MOST_SERIES = 6


def _bounds(mark: Mark) -> list[float]:
    if isinstance(mark, Line) and mark.style == "whisker":
        return [sum(mark.x) + sum(mark.y)]
    return mark.lower.tolist() if isinstance(mark, Band) else []


def has_bands(charts: list[Chart]) -> bool:
    return any(value == value for chart in charts for mark in chart.marks for value in _bounds(mark))


class Selection:
    """`rows` are all of the training rows, if they are at hand."""

    def __init__(self, record: ModelRecord, rows: Rows | None = None) -> None:
        self.record, self.rows, self.target = record, rows, record.target.name
        self.leading = Leading(record)

    @cached_property
    def series(self) -> tuple[list[ForecastView], int]:
        return forecast_views(self.record, self.rows, MOST_SERIES)

    @cached_property
    def forecasts(self) -> list[Chart]:
        return [fits.forecast_chart(view, self.target, len(self.series[0]) == 1) for view in self.series[0]]

    @cached_property
    def fit(self) -> list[Chart]:
        """A model of one column, through its data."""
        view = None if self.forecasts else fit_view(self.record)
        return fits.fit_charts(view, self.record.objective.quantile) if view else []

    @cached_property
    def plate(self) -> list[Chart]:
        """The same for each group."""
        found = [] if self.forecasts else group_fits(self.record, MOST_CURVES)
        return [fits.through_data(view, label) for label, view in found]

    @cached_property
    def columns(self) -> list[Chart]:
        """A column is left out if a chart above shows it already, or if each group has its own line for it."""
        leading, key = self.leading, self.leading.key
        is_shown = self.plate or (self.fit and not any(view.variable.cycle for view in leading.columns))
        views = [] if is_shown else [view for view in leading.columns if key in (None, view.variable.name)]
        return [profiles.column_chart(view, self.target, leading.average) for view in views]

    @cached_property
    def pairs(self) -> list[Chart]:
        return (
            []
            if self.plate
            else [profiles.pair_chart(view, self.target) for view in pair_views(self.leading)]
        )

    def for_figure(self, most: int) -> tuple[list[Chart], str]:
        """With a title for them all."""
        if self.plate:
            count = group_count(self.record)
            return self.plate[
                :most
            ], "Each group's curve" if count <= most else f"The first {most} of {count:,} curves"
        first, pairs = (
            [*self.forecasts[:3], *self.fit],
            self.pairs[: max(most // 3, most - len(self.columns))],
        )
        charts = [*first, *self.columns[: most - len(first) - len(pairs)], *pairs][:most]
        title = f"{'Predicted' if self.fit else 'Average predicted'} {self.target}"
        title += ", with 95% bands" * has_bands([*self.fit, *self.columns, *pairs])
        title += f"; the forecast has a {LEVEL:.0%} band" * has_bands(self.forecasts)
        moving = "; ".join(", ".join(group[:6]) for group in self.leading.alike()[:3])
        return charts, title + f". Moving together: {moving}" * bool(
            moving and self.record.plot_data.population
        )
