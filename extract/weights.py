"""Finding a backbone's files, on the Hugging Face hub or in a local folder."""

from dataclasses import dataclass
from pathlib import Path

from gil.cache_format.errors import WeightsError
from gil.cache_format.files import file_checksum
from gil.extract.backbones import Backbone
from gil.extract.memo import remembered

# family -> (the weights' possible file names, best first; the other files that loading needs)
_FILES = {
    "xclip": (
        ("model.safetensors", "pytorch_model.bin"),
        ("config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"),
    ),
    "clip": (("open_clip_model.safetensors", "open_clip_pytorch_model.bin"), ("open_clip_config.json",)),
}


@dataclass(frozen=True)
class Weights:
    folder: Path
    sha256: str
    origin: str  # `repository@commit`, or "local folder"


def find_weights(backbone: Backbone, folder: Path | None = None) -> Weights:
    """The files in `folder`, or else those of the hub, which are downloaded on first use."""
    candidates, companions = _FILES[backbone.family]
    if folder is None:
        folder = _download(backbone)
        origin = f"{backbone.repository}@{folder.name}"
    else:
        origin = "local folder"
    file = next((folder / name for name in candidates if (folder / name).is_file()), folder / candidates[0])
    for needed in (file, folder / companions[0]):
        if not needed.is_file():
            raise WeightsError(f"There is no file {needed}. --weights takes a copy of {_page(backbone)}.")
    stat = file.stat()
    key = ["sha256", str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return Weights(folder, remembered(key, lambda: file_checksum(file)), origin)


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
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise WeightsError(
            f"The weights of {backbone.name} could not be downloaded ({cause}). Check the connection, "
            f"or copy {_page(backbone)} into a folder and give it as --weights."
        ) from error
    return folder


def _page(backbone: Backbone) -> str:
    return f"https://huggingface.co/{backbone.repository}"
