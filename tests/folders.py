"""Folders of empty clips and of lists, for tests that decode nothing."""

from pathlib import Path


def write(root, texts):
    for name, text in texts.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(text.encode())
    return Path(root)


def touch(root, *names):
    return write(root, dict.fromkeys(names, ""))


def rows(listing):
    return [(clip.id, clip.label, clip.subset) for clip in listing.clips]
