"""What others have published for a run's protocols, and whether the run's scores can be compared with it."""

import csv
from collections.abc import Iterator
from pathlib import Path

from gil.trainer.jobs.job import Job
from gil.trainer.protocols.protocol import Json

_METRICS = ("top1", "base", "novel", "HM")


def list_published(job: Job) -> Iterator[Json]:
    """Entries under `published` in results.json, shaped like those under `results`."""
    store, shots = job.target.dataset.store, job.target.options.shot_counts
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == store.dataset]
    for protocol in job.protocols:
        if protocol.splits.departures is None:
            continue
        for row in rows:
            if row["setting"] != protocol.name or (row["shots"] and int(row["shots"]) not in shots):
                continue
            yield {
                "dataset": store.dataset,
                "backbone": store.backbone,  # of the scores that it stands beside
                "method": row["method"],
                "setting": protocol.name,
                "split_source": protocol.splits.source,
                **({"shots": int(row["shots"])} if row["shots"] else {}),
                "metrics": {name: _read_metric(row, name) for name in _METRICS if row[name]},
                "source": row["source"],
                "not_comparable": protocol.splits.departures,
            }


def _read_metric(row: dict[str, str], name: str) -> Json:
    deviation = row.get(f"{name}_std")
    return {"mean": float(row[name]), "std": float(deviation) if deviation else None}
