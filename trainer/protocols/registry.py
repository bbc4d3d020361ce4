"""The table of protocols, in the order in which their tables are printed."""

from gil.cache_format.errors import InputError
from gil.trainer.options import TrainSettings
from gil.trainer.protocols import base_to_novel, continual, few_shot, forgetting, zero_shot
from gil.trainer.protocols.protocol import Protocol

_ALL: tuple[type[Protocol], ...] = (
    zero_shot.ZeroShot,
    zero_shot.Generalised,
    zero_shot.Transductive,
    few_shot.FewShot,
    base_to_novel.BaseToNovel,
    forgetting.Forgetting,
    continual.Fixed,
    continual.Dynamic,
)
PROTOCOLS = {protocol.name: protocol for protocol in _ALL}
_DEFAULT: list[type[Protocol]] = [zero_shot.ZeroShot, zero_shot.Generalised]  # each where the store allows it


def choose_protocols(options: TrainSettings) -> list[type[Protocol]]:
    if unknown := [name for name in options.protocols if name not in PROTOCOLS]:
        raise InputError(f"There is no setting {unknown[0]!r}. Choose from: {', '.join(PROTOCOLS)}.")
    for protocol in PROTOCOLS.values():
        protocol.check_options(options)
    return [PROTOCOLS[name] for name in options.protocols] or _DEFAULT
