"""Segments as subtitles and as a picture."""

import html
from pathlib import Path

from gil.cache_format.files import written_aside
from gil.cache_format.negation import NONE_OF_THESE
from gil.predict.windows import Segment


def format_webvtt(segments: list[Segment]) -> str:
    cues = (
        f"{_stamp(each.start)} --> {_stamp(each.end)}\n{html.escape(' '.join(each.label.split()), quote=False)}\n"
        for each in segments
    )
    return "\n".join(["WEBVTT\n", *cues])


def draw_timeline(file: Path, videos: dict[str, list[Segment]]) -> None:
    """A row for each label, and a panel for each video. The file's suffix chooses the format."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [list(dict.fromkeys(segment.label for segment in segments)) for segments in videos.values()]
    heights = [1 + 0.3 * len(labels) for labels in rows]
    with rc_context({"text.parse_math": False}), written_aside(file) as draft:
        figure = Figure((10, sum(heights)), layout="constrained")
        panels = figure.subplots(len(videos), squeeze=False, height_ratios=heights)[:, 0]
        for panel, (video, segments), labels in zip(panels, videos.items(), rows, strict=True):
            labels.sort(key=lambda label: label == NONE_OF_THESE)
            for row, label in enumerate(labels):
                spans = [(each.start, each.end - each.start) for each in segments if each.label == label]
                panel.broken_barh(spans, (row - 0.4, 0.8), color="lightgrey" if label == NONE_OF_THESE else f"C{row}")
            panel.set(title=video, xlabel="seconds", xlim=(0, segments[-1].end or None), ylim=(len(labels) - 0.5, -0.5))
            panel.set_yticks(range(len(labels)), labels)
        figure.savefig(draft, dpi=min(110, 30_000 / sum(heights)))


def _stamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
