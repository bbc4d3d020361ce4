"""Generated videos, weights and stores, and a way to run the commands."""

import json
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
from typer.testing import CliRunner

from gil.cache_format import schema
from gil.cache_format.reader import Store
from gil.cache_format.writer import open_writer
from gil.cli import bench, cache, extract, train

COMMANDS = {"extract": extract.app, "cache": cache.app, "train": train.app, "bench": bench.app}


def run(command, *arguments):
    """The output of a command that must succeed."""
    result = CliRunner().invoke(COMMANDS[command], list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def refusal(command, *arguments):
    """The one message of a command that must fail without a traceback."""
    result = CliRunner().invoke(COMMANDS[command], list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 1, result.output
    assert result.stderr.count("Error: ") == 1, result.output
    return result.stderr


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files}


@contextmanager
def serve(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_video(path, seed=0, frames=12, codec="mpeg4", options=None, prepare=lambda container, stream: None):
    """`frames` is a count of frames of random blocks, or an array [frames, height, width, 3]."""
    if isinstance(frames, int):
        frames = np.random.default_rng(seed).integers(256, size=(frames, 3, 4, 3)).repeat(16, 1).repeat(16, 2)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=30)
        stream.height, stream.width = frames.shape[1:3]
        prepare(container, stream)
        for frame in frames.astype(np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def save_random_weights(backbone, folder, seed=0, **vision):
    """The backbone's patch size, frames and vector width, in two narrow layers unless `vision` says otherwise."""
    import torch

    torch.manual_seed(seed)
    folder.mkdir(exist_ok=True)
    (_save_xclip if backbone.family == "xclip" else _save_open_clip)(backbone, folder, **vision)
    return folder


def _stir(model):
    """Fresh norms and biases are ones and zeros, which would hide a mistake in using them."""
    import torch

    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def _save_xclip(backbone, folder, **sizes):
    import tokenizers
    import transformers

    layers = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    vision = {"patch_size": backbone.patch, "mit_hidden_size": backbone.width, "mit_intermediate_size": 64} | sizes
    config = transformers.XCLIPConfig(
        text_config=layers | {"vocab_size": 258},
        vision_config=layers | vision,
        projection_dim=backbone.width,
        prompt_layers=1,
    )
    _stir(transformers.XCLIPModel(config)).save_pretrained(folder)
    alphabet = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<start>", "<end>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<start> $A <end>", special_tokens=[("<start>", 256), ("<end>", 257)]
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<end>").save_pretrained(folder)
    processor = {
        "image_processor_type": "VideoMAEImageProcessor",
        "processor_class": "XCLIPProcessor",
        "image_mean": backbone.preprocessing.mean,
        "image_std": backbone.preprocessing.std,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))


def _save_open_clip(backbone, folder):
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": backbone.width,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 224, "layers": 2, "width": 128, "patch_size": backbone.patch},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
    }
    save_file(_stir(open_clip.CLIP(**config)).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))


def cosines(first, second):
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    return (first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


def make_vectors(classes=8, clips=15, width=24, seed=0, prefix="class"):
    """Clusters around text vectors, as `make_store` takes them. Three clips share a group."""
    random = np.random.default_rng(seed)
    texts = random.normal(size=(classes, width)) + 3
    labels = np.arange(classes).repeat(clips)
    names = np.array([f"{prefix}{index:02}" for index in range(classes)])
    return {
        "features": (texts + 0.4 * random.normal(size=texts.shape))[labels] + random.normal(size=(len(labels), width)),
        "texts": texts,
        "label": names[labels],
        "group": [f"g{row // 3}" for row in range(len(labels))],
    }


def make_store(dataset="toy", backbone="xclip-b32", *, features, texts, frames=None, **columns):
    """In ./cache. `texts` has a row for each class, in sort order."""
    count = len(features)
    table = schema.create_table(
        **({"clip": [f"{row}.mp4" for row in range(count)], "status": ["done"] * count} | columns)
    )
    vectors = {"features": features} | ({} if frames is None else {"frame_features": frames})
    text = schema.TextVectors(texts, {"about": "made up", "aligned": True})
    path = schema.store_path(Path("cache"), backbone, dataset)
    with open_writer(path) as writer:
        writer.create(
            table,
            schema.Provenance({}),
            {name: values.shape[1:] for name, values in vectors.items()},
            lambda name, rows: vectors[name][rows],
            {"names": text, "descriptions": text},
        )
    return Store(path)
