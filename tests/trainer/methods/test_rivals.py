"""The rivals compute what their definitions say."""

import numpy as np
import pytest
import torch
from support import make_store, make_vectors
from torch.nn.functional import cross_entropy, mse_loss, normalize
from training import create_trainer, load

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.networks import unoptimised
from gil.trainer.methods.cycle.generator import WganGenerator
from gil.trainer.methods.rivals import grczsl, main, od, od_generator, tf_gczsl


@pytest.fixture
def dataset():
    return load(make_store(**make_vectors()))


def fit(name, dataset, tasks=1, **changes):
    trainer = create_trainer(name, dataset, **changes)
    learner = trainer.method.learner(trainer.method.recipe, trainer.setup)
    for classes in np.arange(3 * tasks).reshape(tasks, 3):
        learner.learn(trainer.everything.of_classes(classes))
    return learner


@pytest.mark.parametrize(("block", "depth", "layers"), [("self-gating", 1, 1), ("polynomial", 3, 3), ("none", 2, 0)])
def test_mains_blocks(dataset, block, depth, layers):
    learner = fit("main", dataset, block=block, depth=depth)
    hidden, blocks = learner.texts, learner._encode[:-3]
    assert len(blocks) == layers
    for each in blocks:
        a, s, b = each._maps(hidden).chunk(3, 1)
        hidden = a.relu() * s.sigmoid() + b.relu() if block == "self-gating" else a * s + b
    torch.testing.assert_close(blocks(learner.texts), hidden)


@pytest.mark.parametrize(("weight", "logits"), [(0, "cosine"), (7, "dot")])
def test_mains_loss_weighs_the_inverse_map(dataset, weight, logits):
    learner, labels = fit("main", dataset, inverse_weight=weight, logits=logits), torch.arange(120) % 3
    encoded = learner._encode(learner.texts)
    anchors = 30 * normalize(encoded) if logits == "cosine" else encoded
    classifier = learner.classify(torch.arange(3), learner.texts[:0])
    torch.testing.assert_close(30 * classifier.anchors, anchors)
    expected = cross_entropy(dataset.features @ anchors.T, labels)
    expected += weight * mse_loss(learner._invert(encoded), learner.texts)
    with unoptimised():
        torch.testing.assert_close(learner._loss(dataset.features, labels, learner.texts), expected)


@pytest.mark.parametrize(("changes", "kept"), [({"meta": False}, 1), ({}, 0.5), ({"meta_rate": 0.25}, 0.25)])
def test_reptile_keeps_a_share_of_the_inner_steps(dataset, monkeypatch, changes, kept):
    learner = fit("main", dataset, **changes)
    bias = learner._encode[-1].bias
    before = bias.detach().clone()
    monkeypatch.setattr(main, "descend", lambda *_: bias.data.add_(1))
    learner.train(dataset.features, torch.arange(120) % 3, steps=20)
    torch.testing.assert_close(bias.detach(), before + 20 * kept)


@pytest.mark.parametrize(("reservoir", "classes"), [(0, {3, 4, 5}), (40, set(range(6)))])
def test_main_replays_its_reservoir(dataset, monkeypatch, reservoir, classes):
    batches, loss = [], main.Main._loss
    monkeypatch.setattr(main.Main, "_loss", lambda self, *batch: batches.append(batch[1]) or loss(self, *batch))
    fit("main", dataset, tasks=2, reservoir=reservoir)
    assert set(torch.cat(batches[len(batches) // 2 :]).tolist()) == classes


def record(monkeypatch, owner, name):
    """The list to which each call will add its arguments."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def make_task(classes, clips):
    labels = torch.arange(classes).repeat(clips)
    return Examples(normalize(torch.randn(len(labels), 24)), labels, np.arange(len(labels)), torch.randn(classes, 24))


@pytest.mark.parametrize(("classes", "clips", "counted"), [(3, 5, 10), (60, 2, 60), (500, 12, 100), (200, 45, 150)])
def test_a_task_of_many_classes_gets_only_the_steps_that_its_clips_can_use(dataset, classes, clips, counted):
    learner, asked = fit("main", dataset, tasks=0, class_steps=2), []
    learner.train = lambda features, labels, steps: asked.append(steps)
    learner.pretrain(make_task(classes, clips))
    assert asked == [2 * counted]


@pytest.mark.parametrize("batch_size", [32, 1000])
def test_main_scores_a_batch_against_a_sample_of_many_classes(dataset, monkeypatch, batch_size):
    learner, task = fit("main", dataset, tasks=0, batch_size=batch_size), make_task(400, 1)
    learner.train = lambda *_: None
    learner.pretrain(task)
    losses = record(monkeypatch, main.Main, "_loss")
    main.Main.train(learner, learner.texts, task.labels, steps=5)  # each clip is its class's vector
    for _, features, labels, texts in losses:
        assert torch.equal(texts[labels], features)
        assert len(texts.unique(dim=0)) == len(texts) == max(150, len(labels.unique()))
    assert losses


@pytest.mark.parametrize(("is_pretrained", "expected"), [(False, [0.01]), (True, [0.005, 0.005])])
@pytest.mark.parametrize(("name", "module"), [("main", main), ("tf-gczsl", tf_gczsl), ("grczsl", grczsl)])
def test_a_pretraining_set_has_a_rate_of_its_own(dataset, monkeypatch, name, module, is_pretrained, expected):
    optimisers = record(monkeypatch, module, "Adam")
    learner = fit(name, dataset, tasks=0, class_steps=1, rate=0.01, pretrained_rate_share=0.5)
    if is_pretrained:
        learner.pretrain(make_task(3, 2))
    learner.learn(make_task(3, 2))
    assert [rate for _, rate in optimisers] == expected


def test_tf_gczsl_warms_up_again_in_each_task(dataset, monkeypatch):
    losses = record(monkeypatch, tf_gczsl.TfGczsl, "_autoencoding_loss")
    learner = fit("tf-gczsl", dataset, tasks=2, class_steps=1)
    assert [progress for _, progress, *_ in losses] == 2 * [step / 10 for step in range(10)]

    def loss_at(progress):
        torch.manual_seed(0)
        return learner._autoencoding_loss(progress, *losses[0][2:]).item()

    assert loss_at(0) < loss_at(0.05) < loss_at(0.2) < loss_at(0.7) < loss_at(0.9) < loss_at(0.93) == loss_at(1)


def test_tf_gczsl_offers_each_batch_to_its_reservoir_and_replays_from_the_second_task(dataset, monkeypatch):
    losses = record(monkeypatch, tf_gczsl.TfGczsl, "_autoencoding_loss")
    learner = fit("tf-gczsl", dataset, tasks=2, class_steps=1, batch_size=8)
    assert [len(labels) for *_, labels in losses] == 10 * [8] + 10 * [24]
    _, labels, said = learner._reservoir.draw(500)
    assert len(labels) == 20 * 8
    assert len(said[labels == 0, 1].unique(dim=0)) > 5  # what was said of one text, at different steps


@pytest.mark.parametrize("encoder", [0, 1])
@pytest.mark.parametrize("weight", ["distillation", "dark_replay"])
def test_tf_gczsl_holds_both_encoders_to_what_they_said(dataset, weight, encoder):
    def drift(strength):
        changes = {"rate": 0.003, "distillation": 0, "dark_replay": 0, weight: strength}
        learner = fit("tf-gczsl", dataset, tasks=2, class_steps=2, **changes)
        before = fit("tf-gczsl", dataset, class_steps=2, **changes)
        features, labels, said = before._reservoir.draw(500)
        earlier = before._encode(before._encoders, features, labels) if weight == "distillation" else said
        return (learner._encode(learner._encoders, features, labels) - earlier)[:, encoder].abs().mean()

    assert drift(100) < 0.8 * drift(0)


@pytest.mark.parametrize(("reservoir", "by_text"), [(500, []), (0, [0, 1, 2])])
def test_tf_gczsl_classifies_a_seen_class_by_its_text_only_if_it_has_no_clip(dataset, reservoir, by_text):
    learner = fit("tf-gczsl", dataset, tasks=2, class_steps=2, rate=0.01, reservoir=reservoir)
    before = learner.generalised(learner.texts[:0]).anchors
    learner._encoders[1][-1].bias.data[: learner.recipe.latent] += 100
    cosines = (learner.generalised(learner.texts[:0]).anchors * before).sum(1)
    assert (cosines < 0.7).nonzero().flatten().tolist() == by_text


def test_ods_detector_loss_is_cross_entropy_and_the_two_entropies():
    (of_real, of_fake), labels = torch.randn(2, 6, 3), torch.arange(6) % 3
    real, fake = (torch.distributions.Categorical(logits=each) for each in (of_real, of_fake))
    expected = (real.entropy() - real.log_prob(labels) - fake.entropy()).mean()
    torch.testing.assert_close(od._detector_loss(of_real, labels, of_fake), expected)


def test_ods_embedding_loss_pulls_towards_a_class_and_pushes_from_others():
    real, labels = torch.ones(4, 3), torch.arange(4)
    torch.manual_seed(1)
    unmatched = (torch.randperm(4) != labels).float().mean()
    torch.manual_seed(1)
    torch.testing.assert_close(od_generator._embedding_loss(real, real, labels), unmatched)
    assert unmatched > 0
    assert od_generator._embedding_loss(real, -real, 0 * labels).item() == pytest.approx(4)


def test_od_tunes_a_copy_of_wgans_generator_with_its_decoder_and_embedding_loss(dataset):
    learner = fit("od", dataset)
    ours, (start, task) = learner.cycle.generator, learner._latest
    assert type(start.generator) is WganGenerator
    assert not torch.equal(ours._generator[-1].weight, start.generator._generator[-1].weight)
    real, texts = ours._features(learner.cycle.space.project(task.features)), ours._texts(task.semantics)
    assert ours._reconstruction_loss(real, texts[task.labels]) < 0.2  # the texts have unit variance
    fake = real.flip(0).requires_grad_()
    batch = real, fake, task.labels, real[::15], texts
    torch.manual_seed(0)
    added = ours._generator_loss(*batch) - WganGenerator._generator_loss(ours, *batch)
    torch.manual_seed(0)
    expected = 0.1 * od_generator._embedding_loss(real, fake, task.labels)
    expected += 0.01 * ours._reconstruction_loss(fake, texts[task.labels])
    torch.testing.assert_close(added, expected, atol=1e-4, rtol=0)


def test_ods_gate_sends_real_seen_clips_to_the_seen_side_more_often_than_others(dataset):
    trainer = create_trainer("od", dataset)
    learner = od.Od(trainer.method.recipe, trainer.setup)
    learner.learn(trainer.everything.of_classes(np.arange(5)))
    is_taken_for_seen = (
        learner.generalised_for_test(trainer.everything.semantics[5:]).scores(dataset.features).argmax(1) < 5
    )
    assert is_taken_for_seen[:75].float().mean() > is_taken_for_seen[75:].float().mean() + 0.4


def test_od_tells_seen_classes_apart_by_their_real_clips(dataset):
    learner = fit("od", dataset)
    learner.cycle.generator.generate = lambda means, spreads: torch.randn_like(means)
    scores = learner.generalised_for_test(dataset.semantics("descriptions")[3:]).scores(dataset.features[:45])
    assert (scores[:, :3].argmax(1) == torch.arange(45) // 15).float().mean() > 0.9
