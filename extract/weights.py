"""Finding a backbone's files, on the Hugging Face hub or in a local folder."""

from dataclasses import dataclass
from pathlib import Path

from gil.cache_format.errors import WeightsError, first_line
from gil.cache_format.files import file_checksum
from gil.extract.backbones import Backbone
from gil.extract.memo import remembered

_TRANSFORMERS = ("model.safetensors", "pytorch_model.bin")
_OPEN_CLIP = (("open_clip_model.safetensors", "open_clip_pytorch_model.bin"), ("open_clip_config.json",))
# family -> (the weights' possible file names, best first; the configuration, then other files that loading needs)
_FILES = {
    "xclip": (_TRANSFORMERS, ("config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json")),
    "siglip": (_TRANSFORMERS, ("config.json", "preprocessor_config.json", "tokenizer.json")),
    "florence": (_TRANSFORMERS, ("config.json",)),
    "timm": (_TRANSFORMERS, ("config.json",)),
    "clip": _OPEN_CLIP,
    "open_clip": _OPEN_CLIP,
}


@dataclass(frozen=True)
class Weights:
    file: Path
    config: Path
    sha256: str
    origin: str  # `repository@commit`, or a kind of local file

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def is_local(self) -> bool:
        return "@" not in self.origin


def find_weights(backbone: Backbone, place: Path | None = None) -> Weights:
    """The files at `place`, or else those of the hub, which are downloaded on first use."""
    if backbone.family not in _FILES:  # a single checkpoint, which is not on the hub
        if not place or not place.is_file():
            raise WeightsError(
                f"{backbone.name} needs its authors' checkpoint. Download it by the link at {backbone.repository}, "
                "and give that file as --weights."
            )
        return Weights(place, place, _remembered_checksum(place), "local file")
    candidates, (config, *_) = _FILES[backbone.family]
    folder = place or _download(backbone)
    file = next((folder / name for name in candidates if (folder / name).is_file()), folder / candidates[0])
    for needed in (file, folder / config):
        if not needed.is_file():
            raise WeightsError(f"There is no file {needed}. --weights takes a copy of {_page(backbone)}.")
    origin = "local folder" if place else f"{backbone.repository}@{folder.name}"
    return Weights(file, folder / config, _remembered_checksum(file), origin)


def _remembered_checksum(file: Path) -> str:
    stat = file.stat()
    key = ["sha256", str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return remembered(key, lambda: file_checksum(file))


def _download(backbone: Backbone) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetch(name: str, revision: str) -> Path:
        # A copy on the disk wins: it works offline, and a moving branch cannot change a half-made cache.
        cached = hub.try_to_load_from_cache(backbone.repository, name, revision=revision)
        return Path(
            cached if isinstance(cached, str) else hub.hf_hub_download(backbone.repository, name, revision=revision)
        )

    (preferred, fallback), (config, *others) = _FILES[backbone.family]
    hub.logging.set_verbosity_error()
    try:
        folder = fetch(config, backbone.revision).parent  # named after the commit
        for name in others:
            fetch(name, folder.name)
        if not (folder / fallback).exists():
            try:
                fetch(preferred, folder.name)
            except RemoteEntryNotFoundError:
                fetch(fallback, folder.name)
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        cause = first_line(error.__cause__ or error)
        raise WeightsError(
            f"The weights of {backbone.name} could not be downloaded ({cause}). Check the connection, "
            f"or copy {_page(backbone)} into a folder and give it as --weights."
        ) from error
    return folder


def _page(backbone: Backbone) -> str:
    return f"https://huggingface.co/{backbone.repository}"
