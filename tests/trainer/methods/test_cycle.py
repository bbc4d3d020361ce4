"""Each parameter of GIL's cycle does what the docs say, as seen in what the head is fed and the memory holds."""

import numpy as np
import pytest
import torch
from support import make_store, make_vectors
from training import create_trainer, load

from gil.trainer.learning.learner import seeded
from gil.trainer.learning.memory import Memory
from gil.trainer.methods.cycle.cycle import Cycle
from gil.trainer.methods.cycle.generator import GaussianGenerator
from gil.trainer.methods.cycle.head import ResidualHead
from gil.trainer.methods.cycle.score_weights import weigh_few_shot
from gil.trainer.protocols.metrics import Predictions, score


@pytest.fixture
def dataset():
    return load(make_store(**make_vectors(clips=30)))


@pytest.fixture
def increments(monkeypatch):
    """For each time that the head is tuned: all its features, and their labels."""
    found, tune = [], ResidualHead.tune

    def recording(head, batches, *arguments, **options):
        batches = list(batches)
        found.append([torch.cat(column) for column in zip(*batches, strict=True)])
        tune(head, batches, *arguments, **options)

    monkeypatch.setattr(ResidualHead, "tune", recording)
    return found


def fit(dataset, **changes):
    """Six classes, in two increments unless that is changed."""
    trainer = create_trainer("gil", dataset, **{"class_share": 0.5, "batch_size": 240} | changes)
    return trainer.fit(trainer.everything.of_classes(np.arange(6)), 0)


def find_clips(dataset, features):
    """For each feature, the nearest seen clip, and whether it is that clip."""
    distances, rows = torch.cdist(features.double(), dataset.features[:180].double()).min(1)
    return rows.numpy(), (distances < 1e-5).numpy()


@pytest.mark.parametrize(
    ("changes", "replayed", "real"),
    [
        ({}, 1 / 2, 0),
        ({"replay": "mixed"}, 1 / 2, 1 / 2),
        ({"replay": "real"}, 1 / 2, 1),
        ({"memory": "samples"}, 1 / 2, 1),
        ({"memory": "prototype-samples"}, 1 / 2, 0),
        ({"memory": "none"}, 0, 0),
        ({"synthetic_share": 0.2}, 1 / 6, 0),
        ({"synthetic_share": 3}, 3 / 4, 0),
    ],
)
def test_what_is_replayed_beside_the_new_clips(dataset, increments, changes, replayed, real):
    learner = fit(dataset, **changes)
    (_, first_labels, _), (features, labels, _) = increments
    rows, is_clip = find_clips(dataset, features)
    is_old = (labels < 3).numpy()
    assert set(first_labels.tolist()) == {0, 1, 2}
    assert is_clip[~is_old].all()
    assert is_old.mean() == pytest.approx(replayed, abs=0.005)
    assert is_clip[is_old].sum() == real * is_old.sum()
    # Made up or not, a feature is of the class that its label names.
    assert (learner.known[dataset.labels[rows]] == labels).float().mean() > 0.9
    if changes == {"memory": "samples"}:
        assert len(set(rows[is_old])) == 3 * 5


@pytest.mark.parametrize(
    ("memory", "clips", "is_exact"),
    [("prototype-noise", 30, True), ("prototype-samples", 5, True), ("samples", 5, False)],
)
def test_what_the_memory_holds(dataset, memory, clips, is_exact):
    statistics, places = fit(dataset, memory=memory).export_memory()
    means = dataset.features[:180].unflatten(0, (6, 30)).mean(1)
    assert torch.allclose(statistics.means[places], means, atol=1e-6) == is_exact
    assert statistics.counts.tolist() == [clips] * 6


@pytest.mark.parametrize(("share", "sizes"), [(1, [6]), (0.34, [2, 2, 2]), (0.01, [1] * 6)])
def test_the_classes_in_each_increment(dataset, increments, share, sizes):
    fit(dataset, class_share=share, memory="none")
    assert [len(labels.unique()) for _, labels, _ in increments] == sizes


@pytest.mark.parametrize(("tuning", "classes"), [("frozen", []), ("once", [6]), ("incremental", [3, 3])])
def test_when_the_generator_is_tuned(dataset, monkeypatch, tuning, classes):
    tuned = []
    monkeypatch.setattr(GaussianGenerator, "tune", lambda _, examples, _share: tuned.append(len(examples.semantics)))
    fit(dataset, generator_tuning=tuning)
    assert tuned == classes


@pytest.mark.parametrize(
    ("part", "value", "kind"),
    [("encoder", "cvae", "CvaeEncoder"), ("generator", "wgan", "WganGenerator"), ("head", "mlp", "MlpHead")],
)
def test_any_of_the_papers_parts_works_among_ours(dataset, part, value, kind):
    learner = fit(dataset, **{part: value})
    assert type(getattr(learner.cycle, part)).__name__ == kind
    scores = learner.generalised(dataset.semantics("names")[:0]).scores(dataset.features[:180])
    assert (scores.argmax(1).numpy() == dataset.labels[:180]).mean() > 0.8


def test_e_learns_from_each_class_that_the_memory_gains(dataset):
    trainer = create_trainer("gil", dataset)
    everything, learner, errors = trainer.everything, trainer.start(0), []
    last = everything.of_classes(np.arange(2, 8))
    for task in (everything.of_classes(np.arange(2)), last):
        learner.learn(task)
        errors.append((learner.cycle.encoder.predict(last.semantics)[0] - Memory.of(last).means).norm())
    assert errors[1] < 0.9 * errors[0]


def test_f_makes_features_with_the_mean_and_the_spread_that_it_is_given(dataset):
    torch.manual_seed(0)
    generator = GaussianGenerator(Memory.of(dataset.examples("names")))
    mean, spread = torch.linspace(-1, 1, 24), torch.linspace(0.1, 0.5, 24)
    made = generator.generate(mean.expand(8000, -1), spread.expand(8000, -1))
    torch.testing.assert_close(made.mean(0), mean, atol=0.03, rtol=0)
    torch.testing.assert_close(made.std(0), spread, atol=0, rtol=0.08)


def test_the_weights_of_the_scores_keep_seen_and_unseen_classes_level():
    """Texts are poor here, and so prototypes would draw every clip to the seen side."""
    vectors = make_vectors(classes=30, clips=20, width=32)
    vectors["texts"] += 1.2 * np.random.default_rng(1).normal(size=(30, 32))
    vectors["features"] += np.random.default_rng(2).normal(size=(600, 32))
    dataset, is_train = load(make_store(**vectors)), np.arange(600) % 20 < 15
    test, found = np.flatnonzero(~is_train | (dataset.labels >= 18)), {}
    for calibrated in (True, False):
        trainer = create_trainer("gil", dataset, quick=False, calibrated=calibrated)
        learner = trainer.fit(trainer.everything.take(np.flatnonzero(is_train[:360]), np.arange(18)), 0)
        scorer = learner.generalised_for_test(trainer.everything.semantics[18:])
        predictions = Predictions.by_scorer(test, scorer, trainer.everything, np.arange(30))
        found[calibrated] = score(predictions, dataset.labels, seen=np.arange(18))
    assert found[True]["H"] > found[False]["H"] + 5


def test_a_copy_of_the_head_is_tuned_at_test_time_on_what_e_and_f_make_of_the_unseen_classes(dataset, increments):
    learner, unseen = fit(dataset, test_steps=4, refined=False), dataset.semantics("descriptions")[6:]
    increments.clear()
    first, second = learner.zero_shot(unseen), learner.zero_shot(unseen)
    features, labels, _ = increments[0]
    assert len(labels) == 4 * 240
    means = torch.stack([features[labels == label].mean(0) for label in range(2)])
    torch.testing.assert_close(means, learner.cycle.encoder.predict(unseen)[0], atol=0.02, rtol=0)
    assert torch.equal(first.layers[0][0], second.layers[0][0])


def test_few_shot_trusts_the_head_as_far_as_the_texts_have_earned():
    vectors, trust = make_vectors(classes=24, clips=20), []
    for texts in (vectors["texts"], vectors["texts"][::-1]):
        trainer = create_trainer("gil", load(make_store(**vectors | {"texts": texts})))
        start = Cycle.initialise(trainer.method.recipe, trainer.everything, aligned=True, is_pretraining=False)
        with seeded(0, torch.device("cpu")):
            trust.append(weigh_few_shot(start, trainer.everything, shots=1)[0])
    assert trust[1] < 0.7 * trust[0]
