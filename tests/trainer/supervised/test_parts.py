"""The supervised model's parts, each against a slower way to the same result."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from gil.trainer.supervised.answers import Answers
from gil.trainer.supervised.assessment import Assessment
from gil.trainer.supervised.exemplars import Exemplars
from gil.trainer.supervised.folds import create_folds, join_alike
from gil.trainer.supervised.traits import Traits

SEEDS = st.integers(0, 10_000)


def draw_targets(random, clips, classes):
    labels = np.concatenate([np.arange(classes), random.integers(classes, size=clips)])
    return labels[:, None] == np.arange(classes)


def assess(targets, logits, groups=None, **kind):
    answers = Answers.without_doubt(torch.tensor(logits).float(), **kind)
    groups = np.arange(len(targets)) if groups is None else groups
    return Assessment([f"c{label}" for label in range(targets.shape[1])], targets, answers, groups)


@given(SEEDS, st.integers(0, 60), st.integers(2, 5), st.integers(1, 30))
def test_folds_keep_groups_whole_and_leave_every_class_a_clip(seed, clips, classes, recordings):
    random = np.random.default_rng(seed)
    targets = draw_targets(random, clips, classes)
    given_groups = random.integers(recordings, size=len(targets))
    groups = join_alike(torch.tensor(random.normal(size=(len(targets), 3))), targets, given_groups)
    assert len(set(zip(given_groups, groups, strict=True))) == len(set(given_groups))
    folds = create_folds(targets, groups)
    for fold in folds:
        assert not np.isin(np.delete(groups, fold), groups[fold]).any()
        assert np.delete(targets, fold, axis=0).any(0).all()
    assert len({row for fold in folds for row in fold}) == sum(map(len, folds))


@given(SEEDS, st.integers(2, 60))
def test_thresholds_keep_their_promises(seed, clips):
    random = np.random.default_rng(seed)
    targets = draw_targets(random, clips, 2)
    found = assess(targets, targets + random.normal(size=targets.shape)).describe_details([50, 93], [7, 30])
    low, high, few, many = found["thresholds"]["rows"]
    assert low["recall"] >= 50 and high["recall"] >= 93 and few["false_alarms"] <= 7 and many["false_alarms"] <= 30


@given(SEEDS)
def test_the_scores_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    targets = draw_targets(random, 30, 3)
    logits = (targets + random.normal(size=targets.shape)).round(1) + np.arange(3) / 100
    precision, recall, *_ = precision_recall_fscore_support(
        targets.argmax(1), logits.argmax(1), average=None, zero_division=0
    )
    found = assess(targets, logits).describe_details()["classes"]
    assert [[each["precision"] or 0, each["recall"]] for each in found] == pytest.approx(100 * np.c_[precision, recall])
    targets |= random.random(targets.shape) < 0.3
    found = assess(targets, logits, is_multi_label=True).describe_scores()["scores"]["mAP"]
    assert found == pytest.approx(100 * average_precision_score(targets, logits))


def test_the_interval_covers_the_truth_where_a_recordings_clips_fail_together():
    random, targets, groups = np.random.default_rng(0), np.eye(2).repeat(100, 0) > 0, np.arange(200) // 5
    covered = 0
    for _ in range(100):
        is_right = (random.random(40) < 0.8)[groups]
        low, high = assess(targets, targets == is_right[:, None], groups).describe_scores()["interval"]
        covered += low <= 80 <= high
    assert covered >= 90


@given(SEEDS, st.integers(3, 40))
def test_condensing_and_correcting_keep_each_classs_sum(seed, most):
    random = np.random.default_rng(seed)
    targets, keys = draw_targets(random, 37, 3), np.arange(40)
    traits = Traits.of(random.normal(size=(40, 5)), random.normal(size=(40, 4, 5)))
    exemplars = Exemplars.of_clips(traits, targets, keys, keys).condensed(most)
    assert len(exemplars) <= most
    wrong = random.permutation(40)[:6]
    targets[wrong] = np.roll(targets[wrong], 1, axis=1)
    exemplars = exemplars.taught(Exemplars.of_clips(traits[wrong], targets[wrong], wrong, wrong))
    sums = (exemplars.targets * exemplars.counts[:, None]).T @ exemplars.traits.of_frames
    np.testing.assert_allclose(sums, targets.T @ traits.of_frames.numpy(), atol=1e-4)
    assert sorted(exemplars.clip_keys.tolist()) == keys.tolist()
