"""Which learner the automatic model is: the search for terms or, given a time, the forecast that builds on it."""

from regresso.data.training import Training
from regresso.learners.auto.learn import learn_auto
from regresso.learners.learned import Learned
from regresso.learners.task import Task


def learn_automatic(task: Task, training: Training) -> Learned:
    if task.options.time not in task.schemas:
        return learn_auto(task, training)
    from regresso.learners.forecast.learn import learn_forecast

    return learn_forecast(task, training)
