"""The few-shot references compute what their definitions say, with parameters that they search for."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from support import make_store, make_vectors
from torch.nn.functional import normalize, one_hot
from training import load

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.learner import Setup
from gil.trainer.methods.references import linear_probe, rehearsals, tip_adapter

SETUP = Setup(aligned=True)


@pytest.fixture
def everything():
    """With texts that mislead, so that the shots have something to add."""
    examples = load(make_store(**make_vectors(classes=12))).examples("descriptions")
    return replace(examples, semantics=normalize(examples.semantics.lerp(examples.semantics.roll(1, 0), 0.48)))


def take_shots(everything, count):
    return everything.take(np.flatnonzero(np.arange(180) % 15 < count), np.arange(12))


def ask_tip_adapter(shots, features, alpha, beta):
    cached = torch.exp(-beta * (1 - features @ shots.features.T)) @ one_hot(shots.labels).float()
    return 100 * features @ shots.semantics.T + alpha * cached


def ask_scikit_learn(shots, features, inverse_penalty):
    centre = shots.features.mean(0)
    model = LogisticRegression(alpha=1 / inverse_penalty, fit_intercept=False, tol=1e-7)
    return model.fit(shots.features - centre, shots.labels).predict_proba(features - centre)


def test_with_nothing_to_rehearse_on_tip_adapter_has_its_authors_initial_values(everything):
    shots = take_shots(everything, 1)
    ours = tip_adapter.TipAdapter(SETUP).few_shot(shots, everything.features)
    torch.testing.assert_close(ours, ask_tip_adapter(shots, everything.features, alpha=3, beta=1))


@pytest.mark.parametrize("has_seen_classes", [True, False])
def test_tip_adapter_takes_the_best_of_its_authors_grid(everything, monkeypatch, has_seen_classes):
    monkeypatch.setattr(tip_adapter, "_NUMBERS_AT_ONCE", 20_000)
    learner, shots = tip_adapter.TipAdapter(SETUP), take_shots(everything, 3)
    if has_seen_classes:
        learner.learn(everything)
    tasks = learner.list_rehearsals(shots, 16)

    def count_hits(alpha, beta):
        found = [ask_tip_adapter(few, test.features, alpha, beta).argmax(-1) == test.labels for few, test in tasks]
        return torch.cat(found, dim=-1).sum(-1)

    alphas, betas = 0.1 + 2.9 * torch.arange(20) / 20, 0.1 + 6.9 * torch.arange(200) / 200
    hits = count_hits(alphas[:, None, None, None], betas[:, None, None])
    assert torch.equal(sum(tip_adapter._count_hits(*task) for task in tasks), hits)
    alpha, beta = tip_adapter._search(tasks)
    assert count_hits(alpha, beta) == hits.max() > count_hits(3, 1)
    expected = ask_tip_adapter(shots, everything.features, alpha, beta)
    torch.testing.assert_close(learner.few_shot(shots, everything.features), expected)


def test_with_nothing_to_rehearse_on_the_linear_probe_is_scikit_learns_at_100(everything):
    shots = take_shots(everything, 1)
    ours = linear_probe.LinearProbe(SETUP).few_shot(shots, everything.features)
    np.testing.assert_allclose(ours.softmax(1), ask_scikit_learn(shots, everything.features, 100), atol=0.005)


def test_the_linear_probe_weakens_its_penalty_where_the_classes_differ_only_slightly():
    torch.manual_seed(0)
    labels = torch.arange(40) % 2
    features = torch.cat([0.005 * labels[:, None], 0.3 * torch.randn(40, 2)], dim=1)
    shots = Examples(features, labels, np.arange(40), torch.zeros(2, 0))
    assert (ask_scikit_learn(shots, features, 100).argmax(1) == labels.numpy()).mean() < 0.8
    assert (linear_probe.LinearProbe(SETUP).few_shot(shots, features).argmax(1) == labels).float().mean() > 0.9


def test_seen_classes_play_new_ones_with_as_many_shots(everything):
    learner = rehearsals.RehearsingLearner(SETUP)
    learner.learn(everything)
    tasks = learner.list_rehearsals(take_shots(everything, 2), 16)
    assert len(torch.cat([shots.semantics for shots, _ in tasks]).unique(dim=0)) == 12
    for shots, test in tasks:
        assert shots.labels.bincount().tolist() == [2, 2, 2, 2]
        assert not set(shots.groups) & set(test.groups)


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.integers(2, 5))
def test_without_seen_classes_each_shot_is_left_out_once_unless_it_is_alone(counts, turns):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    rows = np.arange(len(labels))
    shots = Examples(torch.zeros(len(labels), 1), labels, rows, torch.zeros(len(counts), 0))
    tasks = rehearsals.RehearsingLearner(SETUP).list_rehearsals(shots, turns)
    assert sorted(row for _, test in tasks for row in test.groups) == [row for row in rows if counts[labels[row]] > 1]
    for few, test in tasks:
        assert sorted([*few.groups, *test.groups]) == rows.tolist()
        assert len(few.labels.unique()) == len(counts)


def test_a_rehearsal_is_no_larger_for_many_classes():
    labels = torch.arange(400).repeat(30)
    shots = Examples(torch.zeros(len(labels), 1), labels, np.arange(len(labels)), torch.zeros(400, 0))
    tasks = rehearsals.RehearsingLearner(SETUP).list_rehearsals(shots, 16)
    assert [(len(few.labels), len(test.labels)) for few, test in tasks] == 16 * [(101 * 29, 101)]
