"""A sentence-transformers model as a text encoder. It stands in for the paper's sen2vec."""

from typing import Any

from gil.cache_format.errors import InputError, WeightsError

SENTENCE_MODEL = "sentence-transformers/all-mpnet-base-v2"


class SentenceEncoder:
    def __init__(self, model: str) -> None:
        """`model` is a name on the Hugging Face hub, or a folder."""
        from gil.extract.pretrained import silence_transformers

        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError(
                "The sentence encoder is an extra. In GIL's folder, run: pip install '.[sentence]'"
            ) from None
        silence_transformers()
        try:
            self._model = SentenceTransformer(model, device="cpu")
        except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
            cause = str(error).strip().partition("\n")[0]
            raise WeightsError(
                f"{model} could not be loaded ({cause}). Check the connection, or give --sentence-model a folder."
            ) from error

    def fits(self, text: str) -> bool:
        return len(self._model.tokenizer(text, verbose=False)["input_ids"]) <= (self._model.max_seq_length or 512)

    def encode_texts(self, texts: list[str]) -> Any:
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
