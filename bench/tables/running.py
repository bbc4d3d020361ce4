"""The tables job: lay out the cells, run the splits that no earlier run finished, and write everything out."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

from gil.bench.tables.cells import Cell, Errand, Runner, identify_own_code, run_on_worker
from gil.bench.tables.folder import TablesFolder
from gil.bench.tables.layout import Layout, TablesOptions, create_layouts
from gil.bench.tables.output import write_everything
from gil.cache_format.callbacks import Note, Progress, ignore
from gil.extract.runtime.cluster import blaming_cluster, connect
from gil.trainer.devices import run_on_device
from gil.trainer.jobs.fingerprints import Fingerprints
from gil.trainer.jobs.finished import FINISHED, FinishedSplits
from gil.trainer.jobs.job import Assignment
from gil.trainer.learning.networks import choose_device
from gil.trainer.protocols.forgetting import FOLDS
from gil.trainer.protocols.protocol import Json, Trial


def make_tables(options: TablesOptions, note: Note = ignore, progress: Progress = ignore) -> list[Layout]:
    return run_on_device(options.device, lambda device: _make_tables(options, Runner(device), note, progress), note)


def _make_tables(options: TablesOptions, runner: Runner, note: Note, progress: Progress) -> list[Layout]:
    layouts = create_layouts(options, runner)
    out = TablesFolder(options.out, [layout.experiment for layout in layouts if layout.panels])
    fingerprints = Fingerprints(choose_device(options.device).type)
    finished = FinishedSplits(options.finished or options.out / FINISHED, fingerprints)
    wanted = [(cell, protocol) for layout in layouts for cell in layout.cells for protocol in layout.protocols]
    fits = finished.list_unfinished(each for cell, protocol in wanted for each in cell.assign(protocol))
    fits.sort(key=lambda fit: (_name_start(fit), fit[0].index % FOLDS))  # forgetting starts anew for each fold
    if options.scheduler:
        done = _run_on_cluster(options.scheduler, options.device, fits)
    else:
        done = ((fit, runner.run(fit)) for fit in fits)
    if fits:
        progress(0, len(fits))
    for count, (fit, trials) in enumerate(done, 1):
        finished.write(fit, trials)
        progress(count, len(fits))
    note(f"{len(fits)} fits were run; the rest were kept from before, or shared between tables.")

    @cache
    def read(cell: Cell, protocol: str) -> list[Json]:
        return [each.protocol.score(each.index, finished.read(each)) for each in cell.assign(protocol)]

    with out.replacing() as draft:
        write_everything(replace(options, out=draft), layouts, read)
    return layouts


def _name_start(fit: list[Assignment]) -> tuple[str, int, str]:
    """Equal for fits that start alike: on all splits if they are pre-trained on clips alone, else on the same split."""
    target, method = fit[0].protocol.target, fit[0].method
    is_shared = target.pretraining and not method.choose_text_classes(target)
    return str(target.dataset.store), -1 if is_shared else fit[0].index, repr(method.recipe.for_initialisation())


def _run_on_cluster(
    address: str, device: str, fits: list[list[Assignment]]
) -> Iterator[tuple[list[Assignment], list[Trial]]]:
    with connect(address) as client, blaming_cluster():
        from distributed import as_completed

        errand, batches = Errand(uuid.uuid4().hex, device, Path.cwd()), {}
        for _, alike in groupby(fits, _name_start):
            batch = list(alike)
            works = [[(each.protocol.target.options, each.protocol.name, each.index) for each in fit] for fit in batch]
            own = {each.method.name: code for each, *_ in batch if (code := identify_own_code(each.method))}
            batches[client.submit(run_on_worker, errand, own, works, pure=False)] = batch
        for future in as_completed(batches, loop=client.loop):
            yield from zip(batches[future], future.result(), strict=True)
