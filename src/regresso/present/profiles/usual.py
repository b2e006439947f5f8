"""A usual row, from which the what-if panel and an exported workbook start."""

from regresso.modelfile.record import ModelRecord
from regresso.present.groups import first_groups, group_levels
from regresso.present.profiles.columns import open_times, variables_of
from regresso.present.rounding import SECONDS_PER_DAY

# The next time with rows is sought among so many steps, which are more than a weekend has minutes.
MOST_CLOSED_STEPS = 5000


def usual_row(record: ModelRecord) -> dict[str, float]:
    """For a forecast it is at the next time, and of a series that exists. Of groups, it is the first's."""
    variables, population = variables_of(record), record.plot_data.population
    row = {name: variable.usual() for name, variable in variables.items()}
    if population and population.lines:  # The terms of a crowd cancel, which rounding would upset.
        row |= population.means | {name: line[0] for name, line in population.lines.items()}
    elif population:
        row |= {name: float(f"{mean:.3g}") for name, mean in population.means.items()}
    row |= {record.exposure: 1.0} if record.exposure else {}
    if timeline := record.timeline:
        row |= {name: float(values[0]) for name, values in timeline.values().items() if len(values)}
        row[timeline.time.name] = float(open_times(timeline, 1, MOST_CLOSED_STEPS)[0])
    if record.groups:
        row |= usual_row(first_groups(record, 1)[0][1]) | {
            record.groups.column: float(group_levels(record)[0])
        }
    # A date is kept to the second, as an input holds it.
    return {
        name: round(row[name] * SECONDS_PER_DAY) / SECONDS_PER_DAY
        if own.is_date and row[name] == row[name]
        else row[name]
        for name, own in variables.items()
    }
