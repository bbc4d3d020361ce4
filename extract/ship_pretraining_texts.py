"""Make the pre-training texts that ship: `python -m gil.extract.ship_pretraining_texts OUT.npz BACKBONE...`"""

from pathlib import Path

import typer

from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.texts.pretraining_texts import encode_pretraining_texts, save_for_shipping


def main(out: Path, backbones: list[str]) -> None:
    """The backbones have the same text tower."""
    models = [LazyModel(name) for name in backbones]
    save_for_shipping(out, encode_pretraining_texts(models[0].text_tower), [each.weights.sha256 for each in models])


if __name__ == "__main__":
    typer.run(main)
