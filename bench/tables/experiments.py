"""The experiments, as data: the parameters that vary, and what the papers conclude."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gil.bench.tables.embedding import Embedding
from gil.trainer.protocols.zero_shot import Increments

STUDIED = "studied"  # in a row: whichever of the experiment's `studies` the table is for
SEARCH = "search"  # the group of experiments that belong to no paper
TARGETS = ("hmdb51", "ucf101")

Measure = tuple[str, str]  # a protocol, and one of its metrics
ZSL: Measure = ("zsl", "accuracy")
GZSL_H: Measure = ("gzsl", "H")
_GZSL = (("gzsl", "u"), ("gzsl", "s"), GZSL_H)


@dataclass(frozen=True)
class Row:
    label: str
    changes: dict[str, Any] = field(default_factory=dict)
    method: str = STUDIED
    only_beside: str | None = None  # a rival that is as slow as `gil-paper` runs only with that


@dataclass(frozen=True)
class Claim:
    text: str
    best: str  # the label of the row that is to score higher
    than: tuple[str, ...]
    measure: Measure = ZSL


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    rows: tuple[Row, ...]  # the first is the baseline
    measures: tuple[Measure, ...] = (ZSL,)
    claims: tuple[Claim, ...] = ()
    datasets: tuple[str, ...] = TARGETS  # those of the paper; any other target in the cache is run too
    backbones: tuple[str, ...] = ()  # that the paper compares
    splits: str | None = None  # a published set
    group: str = "gil"  # the paper that it is from, or `SEARCH`
    studies: tuple[str, ...] = ("gil-paper", "gil")  # methods; only the first gives verdicts

    @property
    def is_search(self) -> bool:
        return self.group == SEARCH

    @property
    def is_figure(self) -> bool:
        return self.name.startswith("figure")

    @property
    def compares_methods(self) -> bool:
        """The other tables vary the parameters of one."""
        return not self.is_figure and not any(row.changes for row in self.rows)


def _method(name: str, only_beside: str | None = None) -> Row:
    return Row(name, method=name, only_beside=only_beside)


def _vary(parameter: str, values: Mapping[str, object]) -> tuple[Row, ...]:
    return tuple(Row(label, {parameter: value}) for label, value in values.items())


def _percentages(parameter: str, *shares: float) -> tuple[Row, ...]:
    return _vary(parameter, {f"{share:.0%}": share for share in shares})


_NAMES, _DESCRIPTIONS, _GIL = _method("text-names"), _method("text-descriptions"), Row("GIL")
_AT_ONCE = _method("no-increments", "gil-paper")
_GENERATIVE = (_NAMES, _DESCRIPTIONS, _method("wgan", "gil-paper"), _method("od", "gil-paper"), _AT_ONCE, _GIL)
_SOURCES = tuple(
    Row(label, {"semantics": label.lower()}) for label in ("word2vec", "sentence", "ER", "Stories", "descriptions")
)
_MEMORIES = {"no memory": "none", "random clips": "samples", "prototype and random clips": "prototype-samples"}
_RETAINED: Measure = ("forgetting", "with-replay")

_GIL_TABLES = (
    Experiment(
        "table1",
        "Forgetting: zero-shot accuracy, and accuracy on held-out pre-training clips afterwards",
        (Row("without GIL", {"memory": "none", "class_share": 1}), _AT_ONCE, Row("with GIL")),
        (ZSL, _RETAINED),
        (
            Claim("Continual learning improves zero-shot accuracy", "with GIL", ("without GIL",)),
            Claim("GIL forgets less of the pre-training set", "with GIL", ("without GIL",), _RETAINED),
            Claim("The increments help to keep the pre-training set", "with GIL", (_AT_ONCE.label,), _RETAINED),
        ),
        datasets=("ucf101",),
    ),
    Experiment(
        "table2",
        "Zero-shot accuracy",
        (_NAMES, _DESCRIPTIONS, _method("tf-gczsl", "gil-paper"), _method("grczsl", "gil-paper"), _AT_ONCE, _GIL),
        claims=(
            Claim("GIL beats the untouched backbone", "GIL", ("text-names",)),
            Claim("GIL beats the continual methods from images", "GIL", ("tf-gczsl", "grczsl")),
            Claim("The increments help in ZSL", "GIL", (_AT_ONCE.label,)),
        ),
    ),
    Experiment(
        "table3",
        "Generalised zero-shot: harmonic mean",
        _GENERATIVE,
        (GZSL_H,),
        (
            Claim("GIL beats WGAN and OD in GZSL", "GIL", ("wgan", "od"), GZSL_H),
            Claim("The increments help in GZSL", "GIL", (_AT_ONCE.label,), GZSL_H),
        ),
    ),
    Experiment(
        "table4",
        "Kinetics-600, on ER's splits",
        (_NAMES, _DESCRIPTIONS, _GIL),
        (("zsl", "top1"), ("zsl", "top5")),
        (Claim("GIL beats the untouched backbone on Kinetics-600", "GIL", ("text-names",), ("zsl", "top1")),),
        datasets=("kinetics600",),
        splits="er",
    ),
    Experiment(
        "table5",
        "Replay memory",
        (*_vary("memory", _MEMORIES), Row("prototype and noise")),
        claims=(Claim("Prototype plus noise is the best memory", "prototype and noise", tuple(_MEMORIES)),),
    ),
    Experiment(
        "table6",
        "Backbones",
        (_NAMES, _GIL),
        claims=(Claim("Every backbone improves with GIL", "GIL", ("text-names",)),),
        backbones=("xclip-b16", "florence2-b", "vita-clip-b16"),
    ),
    Experiment(
        "table7",
        "Real or synthetic replay",
        (_NAMES, *_vary("replay", {"real": "real", "mixed": "mixed"}), Row("synthetic")),
        claims=(Claim("Synthetic replay beats real and mixed replay", "synthetic", ("real", "mixed")),),
    ),
    Experiment(
        "table8",
        "Semantic sources",
        (_NAMES, *_SOURCES),
        claims=(Claim("Stories is the best semantic source", "Stories", ("word2vec", "sentence", "ER")),),
    ),
    Experiment("table9", "Generalised zero-shot in detail", _GENERATIVE, _GZSL),
    Experiment(
        "table10",
        "Classes in each step",
        (*_percentages("class_share", 1, 0.5, 0.2), Row("10%"), *_percentages("class_share", 0.05, 0.01)),
        claims=(Claim("10% of the classes in each step beats 100%", "10%", ("100%",)),),
    ),
    Experiment(
        "table11",
        "The backbone's own text encoder against other sources",
        (Row("class names", {"semantics": "names"}), *_SOURCES),
        claims=(Claim("Even word2vec beats the backbone's text encoder", "word2vec", ("class names",)),),
    ),
    Experiment(
        "table12",
        "Synthetic features, as a share of real ones",
        (Row("100%"), *_percentages("synthetic_share", 0.2, 0.5, 0.7, 1.2, 1.5, 2)),
        claims=(Claim("As many synthetic features as real ones beats far fewer or more", "100%", ("20%", "200%")),),
    ),
    Experiment(
        "table13",
        "Freezing the generator",
        (Row("frozen"), *_vary("generator_tuning", {"tuned once": "once", "tuned in each step": "incremental"})),
        claims=(Claim("A frozen generator beats a tuned one", "frozen", ("tuned once", "tuned in each step")),),
    ),
)

_IMAGES = ("CUB", "AWA1", "AWA2", "SUN", "aPY")
_FIXED_H: Measure = ("continual-fixed", "H")


def _main(label: str = "MAIN", **changes: object) -> Row:
    return Row(label, changes, "main")


def _main_experiment(
    name: str, title: str, rows: tuple[Row, ...], measures: tuple[Measure, ...], *claims: Claim
) -> Experiment:
    return Experiment(f"main-{name}", title, rows, measures, claims, _IMAGES, group="main", studies=("main",))


def _continual(kind: str) -> Experiment:
    protocol, rivals = f"continual-{kind}", ("sequential", "tf-gczsl", "grczsl")
    rows = (*map(_method, rivals), _main(), _method("joint"), _method("gil"))
    measures = tuple((protocol, metric) for metric in ("s", "u", "H", "forgetting"))
    claim = Claim(f"MAIN beats the other continual methods in the {kind} setting", "MAIN", rivals, (protocol, "H"))
    return _main_experiment(kind, f"Continual GZSL, {kind}", rows, measures, claim)


def _ablation(name: str, title: str, without: Row) -> Experiment:
    claims = (
        Claim(f"{title} helps in GZSL", "MAIN", (without.label,), GZSL_H),
        Claim(f"{title} helps in fixed continual GZSL", "MAIN", (without.label,), _FIXED_H),
    )
    return _main_experiment(name, title, (without, _main()), (GZSL_H, _FIXED_H), *claims)


_BLOCKS = tuple(
    _main(f"{block}, depth {depth}", block=block, depth=depth)
    for block in ("self-gating", "polynomial")
    for depth in (1, 2, 3)
)
_MAIN_TABLES = (
    _main_experiment(
        "gzsl",
        "Generalised zero-shot",
        (_method("tf-gczsl"), _method("grczsl"), _main(), _method("gil")),
        _GZSL,
        Claim("MAIN beats generative methods in GZSL", "MAIN", ("tf-gczsl", "grczsl"), GZSL_H),
    ),
    _continual("fixed"),
    _continual("dynamic"),
    _ablation("gating", "Self-gating", _main("no gating", block="none")),
    _ablation("inverse", "Inverse regularisation", _main("no inverse regularisation", inverse_weight=0)),
    _ablation("meta", "Meta-learning", _main("no meta-learning", meta=False)),
    _main_experiment(
        "blocks",
        "Block kind and depth",
        _BLOCKS,
        (GZSL_H,),
        Claim("One self-gating block is best", _BLOCKS[0].label, tuple(row.label for row in _BLOCKS[1:]), GZSL_H),
    ),
)

# The figures' cells are run like any others; `formats/figures.py` draws them.
_POINTS: Measure = (Embedding.name, "")
_CURVE: Measure = (Increments.name, "")
_FIGURES = (
    Experiment(
        "figure4",
        "Real and synthetic features, by t-SNE",
        (_GIL,),
        (_POINTS,),
        (Claim("Synthetic features are more compact than real ones", "GIL", (), _POINTS),),
    ),
    Experiment(
        "figure5",
        "Zero-shot accuracy as the seen classes are learned",
        (_GIL, Row("no memory", {"memory": "none"})),
        (_CURVE,),
        (Claim("Accuracy grows as classes are added", "GIL", (), _CURVE),),
    ),
)

EXPERIMENTS = {experiment.name: experiment for experiment in (*_GIL_TABLES, *_FIGURES, *_MAIN_TABLES)}
