"""Running a job: its validation, its last fit, and the record of both."""

from dataclasses import replace

from regresso import progress
from regresso.assess import held_out
from regresso.assess.held_out import cross_validate, without_refits
from regresso.model.checking import final_model
from regresso.model.gathering import gather_record
from regresso.model.job import Job
from regresso.modelfile.record import ModelRecord
from regresso.runtime.threads import serial_blas


def run_job(job: Job) -> ModelRecord:
    """Assess the learner, estimate the model, and gather what is to be kept of both."""
    progress.report("Fitting")
    if job.task.options.by:
        from regresso.model.groups import fit_groups

        with serial_blas():
            return fit_groups(job, run_job)
    training, learn = job.training, job.learn
    options = replace(job.task.options, objective=job.task.measure)
    if options.folds == "none" or training.count < held_out.LEAST_ROWS:
        return gather_record(job, (job.learn_again or learn)(job.final_training), None)
    # A formula may need no refits at all. A search starts better from its last fold.
    fitted = learn(training) if job.request.entry.fits_formula else None
    refit = fitted.resume if fitted and fitted.resume else learn
    assessment = (fitted and without_refits(fitted, training, options)) or cross_validate(
        refit, training, options, job.panel
    )
    # The terms that a refit keeps may have been chosen on these very rows, so its folds chose their own.
    if (kept := job.learn_again) or job.final_training is not training:
        return gather_record(job, (kept or learn)(job.final_training), assessment)
    if fitted:
        return gather_record(job, fitted, assessment)
    return gather_record(job, *final_model(learn, assessment, training, options))
