"""gil-predict"""

import csv
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gil.cache_format.errors import InputError
from gil.cache_format.names import as_cell
from gil.cache_format.shared.place import parse_cache
from gil.cli import common, usage
from gil.cli.usage import COMMON, OUTPUT, Precision, option

if TYPE_CHECKING:
    from gil.predict.cached import LabelledClip
    from gil.predict.recogniser import Recogniser

app = usage.create_app()

_PICTURES = (".png", ".pdf", ".svg")
_NONE, _LONG, _SEARCH = "None of these", "Long videos", "Cached clips, in place of videos"
_EXAMPLES = (
    'gil-predict clip.mp4 --class "opening a door" --class "falling over"',
    "gil-predict hall.mp4 --model run --window 4 --timeline hall.png",
    "gil-predict --dataset mine --model run --unlabelled --least-certain",
    'gil-predict --search "a person climbing"',
)


@app.command(epilog=usage.examples(*_EXAMPLES))
def main(
    context: typer.Context,
    videos: Annotated[list[Path] | None, typer.Argument(help="Video files, or folders of them.")] = None,
    classes: Annotated[list[str] | None, option(COMMON, "An action, in plain words. Repeatable.", "--class")] = None,
    class_file: Annotated[
        Path | None, option(COMMON, "A JSON or CSV file of actions, with sentences that describe them.", "--classes")
    ] = None,
    model: Annotated[Path | None, option(COMMON, "A model's folder, or a run that holds one model.")] = None,
    backbone: Annotated[
        str | None, option(COMMON, "One, or a+b to fuse two.", show_default="the model's, or xclip-b32")
    ] = None,
    top: Annotated[int | None, option(COMMON, "How many to print.", min=1, show_default="5 classes; 10 clips")] = None,
    threshold: Annotated[
        float | None, option(_NONE, "From 0 to 1. Higher says it more readily.", show_default="0.5")
    ] = None,
    no_reject: Annotated[bool, option(_NONE, "Never say it: always choose a class.", "--no-reject")] = False,
    window: Annotated[float | None, option(_LONG, "Find segments, with windows of this many seconds.")] = None,
    stride: Annotated[float | None, option(_LONG, "Seconds between windows.", show_default="half a window")] = None,
    timeline: Annotated[Path | None, option(_LONG, "Draw the segments in this .png, .pdf or .svg.")] = None,
    search: Annotated[str | None, option(_SEARCH, "Find the cached clips that fit it.", metavar="SENTENCE")] = None,
    cache: Annotated[Any, option(_SEARCH, "A folder, a .zip or a URL.", parser=parse_cache, metavar="PATH")] = Path(
        "cache"
    ),
    dataset: Annotated[str | None, option(_SEARCH, "Label this dataset's clips, or search only it.")] = None,
    unlabelled: Annotated[bool, option(_SEARCH, "Label only those that have no class.", "--unlabelled")] = False,
    least_certain: Annotated[bool, option(_SEARCH, "List the least certain first.", "--least-certain")] = False,
    as_json: usage.JsonOption = False,
    as_csv: Annotated[bool, option(OUTPUT, "Print CSV.", "--csv")] = False,
    as_vtt: Annotated[bool, option(OUTPUT, "Print one video's segments as WebVTT subtitles.", "--vtt")] = False,
    device: usage.DeviceOption = "auto",
    precision: usage.PrecisionOption = Precision.auto,
    weights: usage.SeveralWeightsOption = None,
) -> None:
    """Name the action in videos: among classes that you type, with no training, or with a model from gil-train."""
    common.spare_garbage_collection()
    with common.clear_errors(interrupted="Interrupted."):
        forms = [form for form, asked in (("json", as_json), ("csv", as_csv), ("vtt", as_vtt)) if asked]
        if len(forms) > 1:
            raise InputError("Choose one of --json, --csv and --vtt.")
        if window is None and (stride is not None or timeline or as_vtt):
            raise InputError("--stride, --timeline and --vtt are for segments. Add --window SECONDS.")
        if timeline and timeline.suffix.lower() not in _PICTURES:
            raise InputError(f"{timeline} is no picture's name. End it in {', '.join(_PICTURES)}.")
        has_classes, is_for_cache = bool(classes or class_file or model), unlabelled or least_certain
        is_for_labels = has_classes or is_for_cache or no_reject or threshold is not None
        names_store = dataset or is_for_cache or "cache" in usage.list_typed_options(context)
        if search is not None and (videos or window or is_for_labels):
            raise InputError("--search ranks the clips of a --cache by one sentence. Give it no videos and no classes.")
        if search is None and not videos and not (has_classes and names_store):
            raise InputError("Give videos, or a --cache and --dataset, with --class or --model; or else only --search.")
        if videos and is_for_cache:
            raise InputError("--unlabelled and --least-certain are for a --cache. Leave out the videos, or them.")
        if window and not videos:
            raise InputError("--window is for videos, and cached clips are labelled whole. Leave it out.")
        if no_reject and threshold is not None:
            raise InputError('--threshold says when to answer "none of these", and --no-reject never does. Give one.')
        form = forms[0] if forms else "table"
        if search is not None:
            from gil.predict.search import search as find

            matches = find(search, cache, dataset, backbone, weights or (), top or 10)
            rows = [
                {"clip": each.clip, "dataset": each.dataset, "label": each.label, "score": each.score}
                for each in matches
            ]
            return _print(form, rows, rows)

        from gil.predict.question import THRESHOLD, Question, gather_classes

        described = gather_classes(classes or (), class_file)
        threshold = None if no_reject else THRESHOLD if threshold is None else threshold
        if not videos:
            from gil.predict.cached import label_cached

            question = Question.of(described, model, threshold)
            store = cache, dataset, backbone, weights or ()
            top = top or (5 if as_json else 1)
            return _print_cached(form, label_cached(question, *store, top, unlabelled, least_certain, common.remark))

        from gil.extract.runtime.streaming import Machine
        from gil.predict.recogniser import Recogniser, list_videos

        left_out: list[str] = []
        paths = list_videos(videos, left_out.append)
        machine = Machine(precision.value, common.check_device(device))
        if as_vtt and len(paths) > 1:
            raise InputError("A WebVTT file is for one video. Give one, or use --json.")
        with Recogniser(described, model, backbone, weights or (), machine, common.remark, threshold) as recogniser:
            if window is None:
                failures = _print_classes(form, recogniser, paths, top or 5)
            else:
                failures = _print_segments(form, recogniser, paths, window, stride, timeline)
        for line in left_out:
            common.remark(line)
        for failure in failures:
            common.complain(failure)
        raise typer.Exit(1 if failures else 0)


def _describe_ranking(ranking: list[tuple[str, float]]) -> list[dict[str, Any]]:
    return [{"class": name, "probability": probability} for name, probability in ranking]


def _print_cached(form: str, clips: list["LabelledClip"]) -> None:
    found = [
        {
            "video": each.clip,
            "labels": each.labels,
            "certainty": each.certainty,
            "predictions": _describe_ranking(each.ranking),
        }
        for each in clips
    ]
    _print(form, found, _flatten(found, "predictions"))


def _print_classes(form: str, recogniser: "Recogniser", paths: list[Path], top: int) -> list[str]:
    found, failures = [], []
    with common.progress_bar("clips", on_stderr=True) as progress:
        for count, each in enumerate(recogniser.predict(paths), 1):
            answer = {"video": each.video, "predictions": _describe_ranking(each.ranking[:top])}
            if each.error:
                answer["error"] = each.error
                failures.append(f"{each.video}: {each.error}. Check that it plays.")
            found.append(answer)
            progress(count, len(paths))
    _print(form, found, _flatten(found, "predictions"))
    if form == "table" and (error := recogniser.chooser.calibration_error) is not None:
        common.say(f"Calibration error on held-out clips: {error:.1f} points.")
    return failures


def _print_segments(
    form: str, recogniser: "Recogniser", paths: list[Path], window: float, stride: float | None, timeline: Path | None
) -> list[str]:
    from gil.predict.timeline import draw_timeline, format_webvtt

    segments, failures = {}, []
    for path in paths:
        try:
            segments[str(path)] = recogniser.find_segments(path, window, stride)
        except InputError as error:
            failures.append(str(error))
    found = []
    for video, of_video in segments.items():
        rows = [{"start": s.start, "end": s.end, "class": s.label, "probability": s.probability} for s in of_video]
        found.append({"video": video, "segments": rows})
    if form == "vtt":
        typer.echo("".join(map(format_webvtt, segments.values())), nl=False)
    else:
        _print(form, found, _flatten(found, "segments"))
    if timeline and segments:
        draw_timeline(timeline, segments)
    return list(dict.fromkeys(failures))


def _flatten(found: Iterable[dict[str, Any]], key: str) -> list[dict[str, Any]]:
    return [{"video": each["video"]} | row for each in found for row in each[key]]


def _print(form: str, nested: object, rows: list[dict[str, Any]]) -> None:
    if form == "json":
        typer.echo(json.dumps(nested, indent=1))
    elif rows and form == "csv":
        cells = ([as_cell(cell) if isinstance(cell, str) else round(cell, 6) for cell in row.values()] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([list(rows[0]), *cells])
    elif rows:
        texts = ([cell if isinstance(cell, str) else f"{cell:.3f}" for cell in row.values()] for row in rows)
        common.print_table(rows[0], texts)


if __name__ == "__main__":
    app()
