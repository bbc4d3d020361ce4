"""The table of methods."""

from gil.cache_format.errors import InputError
from gil.trainer.learning.method import Method
from gil.trainer.methods import gil
from gil.trainer.methods.own.naming import is_own_method
from gil.trainer.methods.own.own_method import load_own_method
from gil.trainer.methods.references import linear_probe, nearest_text, tip_adapter, xclip_classifier
from gil.trainer.methods.rivals import grczsl, main, od, tf_gczsl, wgan

# Every result stands beside those of these that can run in its protocol.
REFERENCES: tuple[Method, ...] = (
    nearest_text.TEXT_NAMES,
    nearest_text.TEXT_DESCRIPTIONS,
    xclip_classifier.XCLIP_CLASSIFIER,
    linear_probe.LINEAR_PROBE,
    tip_adapter.TIP_ADAPTER,
)
_ON_REQUEST: tuple[Method, ...] = (
    gil.GIL,
    gil.GIL_PAPER,
    gil.NO_INCREMENTS,
    wgan.WGAN,
    od.OD,
    main.MAIN,
    tf_gczsl.TF_GCZSL,
    grczsl.GRCZSL,
    main.SEQUENTIAL,
    main.JOINT,
)
METHODS = {method.name: method for method in (*REFERENCES, *_ON_REQUEST)}
DEFAULT_METHOD = gil.GIL


def get_method(name: str) -> Method:
    """`module:function` imports that module, so the name must come from the user, and never from a stored file."""
    if is_own_method(name):
        return load_own_method(name)
    if name.lower() not in METHODS:
        raise InputError(
            f"There is no method {name!r}. Choose from: {', '.join(METHODS)}; or name your own as MODULE:FUNCTION."
        )
    return METHODS[name.lower()]
