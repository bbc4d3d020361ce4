"""From the options to checked jobs, one for each target store. Bad input is found here, before any training."""

from collections.abc import Callable
from functools import cache
from itertools import product

from gil.cache_format import published
from gil.cache_format.errors import InputError
from gil.cache_format.fusion import list_datasets, open_store
from gil.cache_format.names import dataset_name
from gil.cache_format.shared.place import Cache
from gil.trainer.data.caveats import explain_lack_of_seen_classes, list_caveats
from gil.trainer.data.dataset import Dataset
from gil.trainer.data.pretraining import DEFAULT_PRETRAINING, Pretraining
from gil.trainer.data.target import Target
from gil.trainer.data.text_classes import TEXTS
from gil.trainer.jobs.job import Job
from gil.trainer.jobs.method_choice import choose_methods, keep_runnable
from gil.trainer.learning.method import Method
from gil.trainer.learning.networks import choose_device
from gil.trainer.learning.recipe import parameter_name
from gil.trainer.options import TrainSettings, list_values
from gil.trainer.protocols.protocol import Protocol
from gil.trainer.protocols.registry import add_default_for, choose_protocols
from gil.trainer.protocols.supervised import Supervised

Load = Callable[[Cache, str, str, str], Dataset]  # cache, backbone, dataset and device


def load_dataset(cache: Cache, backbone: str, dataset: str, device: str) -> Dataset:
    return Dataset(open_store(cache, backbone, dataset), choose_device(device))


def list_targets(options: TrainSettings) -> list[tuple[str, str]]:
    """Backbone and dataset. A pre-training set is a target only if it is named, or nothing else is one."""
    covered = published.SPLIT_SETS.get((options.splits or "").lower())
    sources = dataset_name(options.pretrain or DEFAULT_PRETRAINING), DEFAULT_PRETRAINING
    targets = []
    for asked in product(list_values(options.backbone) or [""], list_values(options.dataset) or [""]):  # "" is any
        found = list_datasets(options.cache, *asked)
        proper = [(backbone, name) for backbone, name in found if name not in sources and name in (covered or [name])]
        if len(proper) > 1:  # one with no labels yet waits for them
            proper = [place for place in proper if open_store(options.cache, *place).classes] or proper
        targets += proper or found
    return list(dict.fromkeys(targets))


def create_jobs(options: TrainSettings, load: Load | None = None) -> list[Job]:
    kinds = choose_protocols(options)
    methods, load = choose_methods(options, kinds), load or cache(load_dataset)
    return [_create_job(_load_target(options, *place, load), kinds, methods) for place in list_targets(options)]


def _load_target(options: TrainSettings, backbone: str, name: str, load: Load) -> Target:
    dataset = load(options.cache, backbone, name, options.device)
    if (options.pretrain or "").lower() in ("none", TEXTS):
        return Target(dataset, None, options)
    source = dataset_name(options.pretrain or DEFAULT_PRETRAINING)
    if options.pretrain and source == name:
        raise InputError(f"{source} cannot be both the target and the pre-training set. Choose another --dataset.")
    is_there = (backbone, source) in list_datasets(options.cache, backbone)
    if source == name or not (is_there or options.pretrain):
        return Target(dataset, None, options)
    base = load(options.cache, backbone, source, options.device)
    if base.is_multi_label:
        raise InputError(f"Clips of {base.store.path} have several labels. Choose another --pretrain.")
    ours = base.store.provenance
    theirs = dataset.store.provenance.encoder  # empty for imported vectors of unknown make
    if ours.encoder and theirs and (differing := ours.differences(theirs)):
        raise InputError(
            f"{base.store.path} and {dataset.store.path} differ in {', '.join(differing)}. Extract both alike, or give"
            " --pretrain none."
        )
    return Target(dataset, Pretraining.for_target(base, dataset, options.keep_overlap), options)


def _create_protocols(target: Target, kinds: list[type[Protocol]]) -> tuple[list[Protocol], list[str]]:
    """Those that the store allows, and a note on each default one that it does not."""
    protocols, obstacles = [], {}
    for kind in kinds:
        if obstacle := kind.find_early_obstacle(target) or (protocol := kind(target)).find_obstacle():
            obstacles[kind.name] = obstacle
        else:
            protocols.append(protocol)
    if obstacles and (target.options.protocols or not protocols):
        name, obstacle = next(iter(obstacles.items()))
        raise InputError(f"{target.dataset.store.path} cannot be tested in {name}: {obstacle}")
    if not any(protocol.splits_classes for protocol in protocols):  # then nobody misses them
        return protocols, []
    return protocols, [f"{name} was not run: {obstacle}" for name, obstacle in obstacles.items()]


def _create_job(target: Target, kinds: list[type[Protocol]], methods: list[Method]) -> Job:
    dataset, pretraining, options = target.dataset, target.pretraining, target.options
    protocols, skipped = _create_protocols(target, add_default_for(target, methods, kinds))
    unfit = [method.name for method in methods if method.leaves_model and not method.keeps_exemplars]
    if dataset.is_multi_label and unfit:
        raise InputError(f"Clips of {dataset.store.path} have several labels, which {unfit[0]} cannot learn. Use gil.")

    class_splits = list(dict.fromkeys(protocol.splits for protocol in protocols if protocol.splits_classes))
    findings = {finding: names for protocol in protocols for finding, names in protocol.list_caveats().items()}
    notes = list_caveats(dataset, [clips for splits in class_splits for clips in splits.each], findings)
    notes += [note for protocol in protocols for note in protocol.list_notes()]
    if (options.changes or options.config) and not any(method.parameters for method in methods):
        notes.append("--semantics, --set and --config had no effect: none of these methods has settings.")
    is_supervised = any(isinstance(protocol, Supervised) for protocol in protocols)
    has_exemplars = is_supervised and any(method.keeps_exemplars for method in methods)
    if has_exemplars and (options.config or set(map(parameter_name, options.changes)) - {"semantics"}):
        notes.append("--set and --config have no part in gil's supervised score, nor in its model.")
    if pretraining and pretraining.reserved:
        notes.append(f"{pretraining.reserved} pre-training clips are marked test or unused, and were not trained on.")
    notes += skipped

    why_no_data = ""
    if not pretraining or not len(pretraining.rows):
        relied_on = [clips for each in protocols if not each.brings_labelled_clips for clips in each.splits.each]
        why_no_data = explain_lack_of_seen_classes(dataset, relied_on)
    methods, not_applicable = keep_runnable(methods, options, dataset)
    for method in methods:
        notes += method.check_text_classes(target)
        notes += method.check(dataset, pretraining, "" if method.choose_text_classes(target) else why_no_data)
    return Job(target, protocols, methods, not_applicable, list(dict.fromkeys(notes)))
