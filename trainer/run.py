"""The training job: every method on every split of every target, then the models and the result files."""

from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

from gil.cache_format.callbacks import Note, Progress, ignore
from gil.trainer.data.target import Target
from gil.trainer.devices import run_on_device
from gil.trainer.final_model import fit_model
from gil.trainer.jobs.fingerprints import Fingerprints, fingerprint
from gil.trainer.jobs.finished import FINISHED, FinishedSplits, place_trial
from gil.trainer.jobs.job import Assignment, Job, run_trials
from gil.trainer.jobs.planning import create_jobs
from gil.trainer.learning.method import Method, Trainer
from gil.trainer.learning.networks import choose_device
from gil.trainer.model_file import explain_absence, is_saved, save_model
from gil.trainer.options import TrainSettings
from gil.trainer.output.leads import list_compared_entries
from gil.trainer.output.method_results import MethodResults
from gil.trainer.output.published_figures import list_published
from gil.trainer.output.report import Picture, no_pictures, write_report
from gil.trainer.output.run_folder import RunFolder, list_run_files, place_model
from gil.trainer.protocols.protocol import Json

RESULTS_FORMAT = 1


@dataclass(frozen=True)
class Run:
    folder: Path
    results: Json  # the content of results.json
    models: list[Path]


def train(
    options: TrainSettings, note: Note = ignore, progress: Progress = ignore, picture: Picture = no_pictures
) -> Run:
    return run_on_device(options.device, partial(_train_on, options, progress, picture), note)


def describe_results(results: list[Json], data: list[Json]) -> Json:
    versions = {library: version(library) for library in ("gil-zsl", "torch", "numpy")}
    return {"gil_results_format": RESULTS_FORMAT, "versions": versions, "results": results, "data": data}


def _train_on(options: TrainSettings, progress: Progress, picture: Picture, device: str) -> Run:
    jobs = create_jobs(replace(options, device=device))
    data = [job.describe() for job in jobs]
    pairs = [(job, method) for job in jobs for method in job.methods]
    assignments = [each for job, method in pairs for each in job.assign(method)]
    # By the device of first choice, so that the CPU goes on from what a GPU finished before it failed.
    fingerprints = Fingerprints(choose_device(options.device).type)
    trial_files = [Path(FINISHED, place_trial(each, fingerprints)) for each in assignments]
    subject = f"{data[0]['dataset']}-{data[0]['backbone']}" if len(jobs) == 1 else f"{len(jobs)}-stores"
    identity = fingerprint(data, [file.name for file in trial_files])
    files = list_run_files(data).union(trial_files)
    folder = RunFolder(f"{subject}-{jobs[0].methods[-1].name}", identity, files, options.out, options.overwrite)
    finished = FinishedSplits(options.finished or folder.draft / FINISHED, fingerprints)

    # Split by split, so that methods which start alike find that start still in memory.
    fits = sorted(finished.list_unfinished(assignments), key=lambda fit: fit[0].index)
    models = {_place_model(job, method): (job, method) for job, method in pairs if method.leaves_model}
    unsaved = {folder.draft / path: source for path, source in models.items() if not is_saved(folder.draft / path)}
    _do_what_is_left([job.target for job in jobs], fits, unsaved, finished, progress)

    of_methods = [MethodResults(job, method, finished) for job, method in pairs]
    of_jobs = [[each for each in of_methods if each.job is job] for job in jobs]
    results = describe_results([entry for of_job in of_jobs for entry in list_compared_entries(of_job)], data)
    results["published"] = [entry for job in jobs for entry in list_published(job)]
    folder.write_predictions(row for each in of_methods for row in each.list_predictions())
    # Apart from the results, which are the same on every run.
    folder.write_json("seconds.json", [each.describe_seconds() for each in of_methods])
    write_report(folder.draft / "report.html", results, of_methods, picture)
    folder.finish(results)
    return Run(folder.path, results, [folder.path / path for path in models if not explain_absence(folder.path / path)])


def _do_what_is_left(
    targets: list[Target],
    fits: list[list[Assignment]],
    models: dict[Path, tuple[Job, Method]],
    finished: FinishedSplits,
    progress: Progress,
) -> None:
    # Fixed rules take no time, and counting them would spoil the bar's estimate.
    done, total = 0, sum(fit[0].method.leaves_model for fit in fits) + len(models)
    if total:
        progress(done, total)  # the first fit may take minutes
    for target in targets:
        trainer_of = cache(partial(Trainer, target=target, starts={}))
        for fit in (fit for fit in fits if fit[0].protocol.target is target):
            finished.write(fit, run_trials(trainer_of(fit[0].method), fit))
            if fit[0].method.leaves_model:
                progress(done := done + 1, total)
        for path, (job, method) in models.items():
            if job.target is target:
                save_model(fit_model(job, trainer_of(method), finished), path)
                progress(done := done + 1, total)


def _place_model(job: Job, method: Method) -> Path:
    store = job.target.dataset.store
    return place_model(store.backbone, store.dataset, method.name)
