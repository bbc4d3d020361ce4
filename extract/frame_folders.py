"""Which images of a folder are the frames of a clip."""

import re
from collections import defaultdict
from collections.abc import Iterable

_FRAME_NAME = re.compile(r"(?!\.|flow)(.*?)(\d+)(\D*\.(?:jpe?g|png|bmp|webp|tiff?))", re.IGNORECASE)


def order_frames(names: Iterable[str]) -> list[str]:
    """The one series of numbered images among a folder's file names, in order; else nothing.

    Optical flow images, which tools put beside the frames, are passed over.
    """
    series = defaultdict(list)
    for name in names:
        if match := _FRAME_NAME.fullmatch(name):
            series[match[1].lower(), match[3].lower()].append((int(match[2]), name))
    found = [frames for frames in series.values() if len(frames) > 1]
    return [name for _, name in sorted(found[0])] if len(found) == 1 else []
