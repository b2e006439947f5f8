"""The automatic model under `time`: shared terms, plus a level and a season for each series."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from regresso import notes
from regresso.data.limits import limits_of
from regresso.data.training import Training
from regresso.learners.auto.family import family_for
from regresso.learners.auto.holes import holes_of
from regresso.learners.auto.learn import require_suitable
from regresso.learners.details import Details
from regresso.learners.forecast.closed import Closures, closures_of
from regresso.learners.forecast.effects import SeriesTerms, series_terms
from regresso.learners.forecast.panel import Panel
from regresso.learners.forecast.paths import paths_of
from regresso.learners.forecast.scale import transforms_to_try
from regresso.learners.forecast.shared import SharedTerms
from regresso.learners.forecast.states import States
from regresso.learners.learned import Learned
from regresso.learners.task import Task
from regresso.learners.terms.describe import describe
from regresso.learners.terms.effects import effects_of
from regresso.learners.terms.smooth import SmoothFit
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.objectives.residual import LeastSquares
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform


def _closures(task: Task, panel: Panel) -> Closures | None:
    """Only a log scale can take a prediction to nothing, and leave the others alone."""
    objective, y = task.options.objective, panel.rows.target
    may_log = objective.link_name == "log" if isinstance(objective, Family) else objective.is_unit_free
    is_share = y.max() <= 1 and panel.rows.exposures is None
    return closures_of(panel) if may_log and not is_share else None


def _objective(task: Task, training: Training) -> tuple[Objective, list[str]]:
    objective = task.options.objective
    if isinstance(objective, Family) and not np.ptp(training.target_range()):
        return LeastSquares(), []  # A link may have no value for the one target.
    suited = family_for(training, task.unit_weight) if task.options.chooses_family else None
    return (suited[0], [suited[1]]) if suited else (objective, [])


def _numbered(shared: tuple[Effect, ...], own: list[Effect]) -> tuple[Effect, ...]:
    """A season is a layer of the shared term of the same name and argument. Any other clash is avoided."""
    ids = {effect.term.name: effect.term_id for effect in shared}
    terms, found = {effect.term.name: effect.term for effect in shared}, list(shared)
    for effect in own:
        term = effect.term
        while terms.setdefault(term.name, term).arguments != term.arguments:
            term = replace(term, name=term.name + "′")
        found.append(replace(effect, term=term, term_id=ids.setdefault(term.name, len(ids))))
    return tuple(found)


def _notes(states: States, unused: int) -> list[notes.Note]:
    """How the rows were read as series, and which were not taken at face value. `unused` rows were too many."""
    panel, count = states.panel, states.panel.shape[0]
    found = [notes.series(panel.keys, count)] if panel.keys else []
    if unused:
        found.append(notes.rows_for_series(panel.rows.count))
    is_spike = (states.kept == 0) & (panel.sums(panel.weights) > 0)
    steps = np.diff(states.steps, prepend=0.0)
    if is_spike.any() or steps.any():
        largest = np.unravel_index(np.abs(steps).argmax(), steps.shape)[1]
        found.append(
            notes.shocks(
                int(is_spike.sum()), int(np.count_nonzero(steps)), panel.time.label(panel.times[largest])
            )
        )
    if last := int(is_spike[:, -1].sum()):
        found.append(notes.odd_last_value(panel.time.label(panel.times[-1]), last, count))
    return found


def _closure_notes(task: Task, panel: Panel, closures: Closures) -> list[notes.Note]:
    """The `panel` still has the rows that are set aside."""

    def names(marked: np.ndarray) -> list[str]:
        rows = marked.nonzero()[0][np.unique(panel.series[marked], return_index=True)[1]]
        keys = [(task.schemas[name], panel.rows.inputs[name]) for name in panel.keys]
        return [", ".join(key.label(x[row]) for key, x in keys) for row in rows if keys]

    found = [notes.series_ended(names(closures.ended))] if closures.ended.any() else []
    if closures.paused.any():
        found.append(notes.series_paused(names(closures.paused)))
    if negative := int(np.count_nonzero(panel.rows.target < 0)):
        found.append(notes.negatives_passed_over(negative))
    return found


def _details(task: Task, fit: SmoothFit, predictor: Additive, terms: SeriesTerms, states: States) -> Details:
    shared = predictor.effects[: len(fit.problem.terms)]
    found = describe(fit, shared, task, "bayesian")
    ids = {name: effects[0].term_id for name, effects in predictor.named.items()}
    if covariance := found.covariance:
        # The states were held fixed in that fit, so their coefficients have no variance in it.
        held = np.zeros(sum(effect.term.size for effect in terms.effects))
        found.covariance = replace(
            covariance, fine=np.append([] if covariance.fine is None else covariance.fine, held)
        )
    for name, band in terms.bands.items():
        if name in ids and ids[name] not in found.freedom:
            found.bands[ids[name]], found.freedom[ids[name]] = band, terms.freedom[name]
    found.dof = fit.freedom + sum(terms.freedom.values()) * states.panel.shape[0] + states.panel.shape[0] - 1
    if unused := [name for name in task.schemas if name not in predictor.columns()]:
        found.notes.append(notes.without_effect(unused))
    return found


def learn_forecast(
    task: Task,
    training: Training,
    shared_of: Callable[[Task, Panel, int, bool], SharedTerms] = SharedTerms.of,
    scale: TargetTransform | None = None,
) -> Learned:
    """A refit gives its own way to the shared terms, and the `scale` on which they add."""
    require_suitable(task, training)
    options = task.options
    panel = Panel.of(training, task.schemas[str(options.time)], task.schemas, options.group)
    unused = training.count - panel.rows.count
    closures, ended = _closures(task, panel), np.zeros(panel.shape[0], dtype=bool)
    of_closures = _closure_notes(task, panel, closures) if closures else []
    if closures:
        if panel.rows.target.min() < 0:
            training = Training(panel.rows.take(panel.rows.target >= 0), training.seed)
        panel = panel.take(~closures.rows)
        ended = closures.ended[~closures.rows][panel.firsts]
    known = Training(panel.rows)
    objective, reasons = _objective(task, known)
    shared = shared_of(task, panel, training.seed, bool(reasons))
    transforms = transforms_to_try(known, objective, closures)
    transforms = [own for own in transforms if scale and own.function == scale.function] or transforms
    fit, states = shared.fit(transforms, objective)
    paths = paths_of(states, objective)
    intercept = float(states.own.mean())
    terms = series_terms(states, paths, intercept, closures, ended)
    transform = states.transform.within(
        limits_of(training, piles=bool(paths.stderr.max() > 1e-6 * states.level.std()))
    )
    holes = (*holes_of(fit, shared.columns.variables), *terms.unseen_series())
    predictor = Additive(
        intercept,
        _numbered(effects_of(fit), terms.effects),
        transform,
        holes,
        None,
        terms.variances(paths),
    )
    family = fit.objective if isinstance(fit.objective, Family) else None
    said = [
        notes.chosen_family(family.name.partition(":")[0], family.link_name, reason)
        for reason in reasons
        if family
    ]

    def details() -> Details:
        found = _details(task, fit, predictor, terms, states)
        found.notes[:0] = [*said, *_notes(states, unused), *of_closures]
        return found

    return Learned(predictor, details, float(np.sqrt(paths.variance[:, 0].mean())), family=family, notes=said)
