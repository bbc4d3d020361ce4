"""The table of protocols, in the order in which their tables are printed."""

from gil.cache_format.errors import InputError
from gil.cache_format.names import official_classes
from gil.cache_format.schema import PROPOSED_SPLITS
from gil.trainer.data.target import Target
from gil.trainer.learning.method import Method
from gil.trainer.options import TrainSettings
from gil.trainer.protocols import base_to_novel, continual, few_shot, forgetting, supervised, zero_shot
from gil.trainer.protocols.protocol import Protocol

_ALL: tuple[type[Protocol], ...] = (
    supervised.Supervised,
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


def add_default_for(target: Target, methods: list[Method], protocols: list[type[Protocol]]) -> list[type[Protocol]]:
    """One's own dataset is also tested as its owner will use it, unless the options are those of a study."""
    store, options = target.dataset.store, target.options
    if options.protocols or options.splits:
        return protocols
    is_own = not official_classes(store.dataset) and not store.has(PROPOSED_SPLITS)
    is_plain = all(method.keeps_exemplars for method in methods if method.leaves_model)
    is_only_way = zero_shot.ZeroShot.find_early_obstacle(target)
    return [supervised.Supervised, *protocols] if (is_own and is_plain) or is_only_way else protocols
