"""Each parameter of GIL's cycle does what the docs say, as seen in what the head is fed and the memory holds."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import make_store, make_vectors
from training import create_trainer, load

from gil.trainer.learning.learner import seeded
from gil.trainer.learning.memory import Memory
from gil.trainer.methods.cycle import cvae, transductive
from gil.trainer.methods.cycle.cycle import Cycle
from gil.trainer.methods.cycle.cycle_recipe import CycleRecipe
from gil.trainer.methods.cycle.generator import GaussianGenerator
from gil.trainer.methods.cycle.head import ResidualHead
from gil.trainer.methods.cycle.score_weights import weigh_few_shot
from gil.trainer.methods.gil import GilLearner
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


@pytest.mark.parametrize("name", ["gil", "gil-paper"])
def test_beside_400_old_classes_the_head_meets_a_new_ones_clips_and_all_count_alike(name, monkeypatch):
    dataset = load(make_store(**make_vectors(405, 40) | {"label": np.repeat([f"{n:03}" for n in range(405)], 40)}))
    trainer = create_trainer(name, dataset, quick=False, hidden=32, generator_steps=1, encoder_steps=1, class_share=1)
    learner = GilLearner(trainer.method.recipe, trainer.setup)
    learner.pretrain(trainer.everything.of_classes(np.arange(400)))
    batches = []
    monkeypatch.setattr(type(learner.cycle.head), "tune", lambda _, each, *__: batches.extend(each))
    learner.learn(trainer.everything.of_classes(np.arange(400, 405)))
    _, labels, weights = map(torch.cat, zip(*batches, strict=True))
    assert labels.bincount()[400:].min() >= 30
    assert len(labels[labels < 400]) >= 400
    assert weights[labels >= 400].sum() / weights.sum() == pytest.approx(5 / 405, rel=1e-3)


def test_with_no_increments_the_head_stays_as_it_started_and_the_memory_grows(dataset, increments):
    learner = fit(dataset, class_share=0)
    assert len(learner.cycle.memory) == 6
    assert increments == [[]]


def test_the_head_keeps_its_pretraining_through_the_increments(dataset):
    trainer = create_trainer("gil", dataset, quick=False, memory="none", head_steps=30)
    learner, everything = trainer.start(0), trainer.everything
    learner.pretrain(everything.of_classes(np.arange(7)))

    def read_correction():
        classifier = learner.cycle.create_classifier(torch.arange(7), everything.semantics[:0], adapt=False)
        return (classifier.layers[0][0] - torch.eye(24)).flatten()

    before = read_correction()
    learner.learn(everything.of_classes(np.arange(7, 8)))
    assert read_correction() @ before > 0.8 * before @ before > 0


def test_e_stops_when_held_out_classes_gain_nothing_and_else_takes_the_steps_asked_for(monkeypatch):
    memory, steps = Memory.of(load(make_store(**make_vectors(80, 4))).examples("names")), []
    monkeypatch.setattr(cvae, "descend", lambda *_: steps.append(1))
    for asked, taken in ((0, 2), (7, 7)):  # 72 classes make two batches
        steps.clear()
        cvae.CvaeEncoder(memory, CycleRecipe(hidden=64, encoder_steps=asked), range(0))
        assert len(steps) == taken


def test_a_clip_is_drawn_to_the_class_whose_sentences_vary_as_it_does():
    """Two unseen classes have all but the same vector, and differ in the direction of their sentences."""
    vectors, directions = make_vectors(), np.eye(24)[:8, None]
    vectors["texts"][7] = vectors["texts"][6] + 1e-3
    vectors["sentences"] = list(vectors["texts"][:, None] / 15 + np.array([[0.2], [-0.2]]) * directions)
    trainer = create_trainer("gil", load(make_store(**vectors)))
    seen = trainer.everything.of_classes(np.arange(6))
    scorer = trainer.fit(seen, 0).zero_shot(trainer.everything.semantics[6:])
    clips = seen.class_means().mean(0) + 0.3 * torch.eye(24)[[6, 7, 6, 7]] * torch.tensor([[1], [1], [-1], [-1]])
    assert scorer.scores(clips).argmax(1).tolist() == [0, 1, 0, 1]
    vectors["sentences"][0] = vectors["sentences"][0].repeat(2, axis=0)
    assert load(make_store(**vectors)).sentences("descriptions") is None


@given(st.integers(1, 12), st.integers(2, 5), st.booleans())
def test_transduction_gives_finite_scores_for_any_few_clips(clips, classes, are_alike):
    torch.manual_seed(0)
    features = torch.ones(clips, 8) if are_alike else torch.randn(clips, 8)
    scores = transductive.sharpen(features, 50 * torch.randn(clips, classes))
    assert scores.shape == (clips, classes) and scores.isfinite().all()


def test_many_clips_find_their_neighbours_part_by_part(monkeypatch):
    torch.manual_seed(0)
    labels = torch.arange(4).repeat(50)
    features, scores = torch.eye(16)[labels] + torch.randn(200, 16) / 5, 2 * torch.eye(4)[labels] + torch.randn(200, 4)
    monkeypatch.setattr(transductive, "_MOST_COMPARED", 70)
    assert (scores.argmax(1) == labels).float().mean() < 0.88
    assert (transductive.sharpen(features, scores).argmax(1) == labels).float().mean() > 0.95
