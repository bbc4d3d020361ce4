"""Each value of a repeated option runs, and no option is dropped without a word."""

from pathlib import Path

import pytest
from support import make_store, make_vectors, refusal, run, train

from gil import api
from gil.trainer.data.backbone_training import describe_training
from gil.trainer.model_file import find_model, load_model

FEW_SHOT = "--setting", "few-shot", "--seeds", 1


def test_each_number_of_shots_runs_as_it_would_alone():
    make_store(**make_vectors())
    both, rows = train(*FEW_SHOT, "--shots", 1, "--shots", 4, "--shots", 1, out="both")
    assert both["data"][0]["shots"] == [1, 4]
    printed, page = run("train", *FEW_SHOT, "--shots", 1, "--shots", 4, "--out", "both"), Path("both/report.html")
    for shots in (1, 4):
        alone = api.run_training(api.TrainSettings(backbone="xclip-b32", settings=("few-shot",), seeds=1, shots=shots))
        assert alone.results["data"][0]["shots"] == shots
        assert [each | {"shots": shots} for each in alone.results["results"]] == [
            each for each in both["results"] if each["shots"] == shots
        ]
        assert [row | {"setting": "few-shot"} for row in rows if row["setting"] == f"few-shot-k{shots}"] == (
            train(*FEW_SHOT, "--shots", shots)[1]
        )
        assert all(f"K = {shots}" in text for text in (printed, page.read_text()))
        assert f"by class in few-shot-k{shots}" in page.read_text()
    assert printed.count("Few-shot") == page.read_text().count("Accuracy over the number of shots") == 1


def test_each_backbone_and_dataset_runs():
    for backbone in ("xclip-b32", "clip-b32", "clip-b16"):
        for dataset in ("a", "b", "c"):
            make_store(dataset, backbone, **make_vectors(4, 3))
    backbones = "--backbone", "xclip-b32", "--backbone", "clip-b32+clip-b16", "--backbone", "XCLIP-B32"
    results, rows = train(*backbones, "--dataset", "a", "--dataset", "c", "--seeds", 1, "--setting", "zsl")
    expected = [(backbone, dataset) for backbone in backbones[1:4:2] for dataset in "ac"]
    assert [(each["backbone"], each["dataset"]) for each in results["data"]] == expected
    assert {(row["backbone"], row["dataset"]) for row in rows} == set(expected)
    assert "no store siglip2-b16" in refusal("train", "--backbone", "siglip2-b16", "--backbone", "xclip-b32")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--semantics", "names", "--set", "semantics=descriptions"], "both descriptions and names"),
        (["--semantics", "names", "--set", "Semantics=descriptions"], "both descriptions and names"),
        (["--set", "class-share=1", "--set", "class_share=0.5"], "both 1 and 0.5"),
        (["--sample", "--cache", "cache"], "Give one of them"),
        (["--continue-from", "model", "--seeds", 10], "cannot use --seeds"),
        (["--continue-from", "model", "--set", "head_steps=1", "--keep-overlap"], "--keep-overlap, --set"),
    ],
)
def test_options_that_cannot_both_hold_are_refused(arguments, message):
    make_store(**make_vectors())
    assert message in refusal("train", *arguments)


def test_options_without_effect_are_named():
    make_store(**make_vectors())
    output = run("train", "--splits", "all", "--first-seed", 3, "--method", "text-names", "--semantics", "names")
    assert output.count("had no effect") == 2


def test_continuing_takes_each_dataset_whatever_the_environment(monkeypatch):
    monkeypatch.setenv("GIL_PUBLISHED", "published")
    for seed, name in enumerate("zba"):
        make_store(name, **make_vectors(4, seed=seed, prefix=name))
    run("train", "--dataset", "z", "--seeds", 1, "--out", "first")
    for again in ([], ["--overwrite"]):
        run("train", "--continue-from", "first", "--dataset", "b", "--dataset", "a", "--out", "second", *again)
    assert "".join(name[0] for name in load_model(find_model(Path("second"))).classes) == "zzzzbbbbaaaa"


@pytest.mark.parametrize(
    ("backbone", "remark"),
    [
        ("xclip-b16", "trained on Kinetics-400, which has 50%"),
        ("siglip2-b16", "unpublished"),
        ("timm-resnet18.a1_in1k", "trained on ImageNet,"),
        ("timm-vit_base_patch16_clip_224.laion2b_ft_in12k_in1k", "trained on LAION and ImageNet,"),
        ("open_clip-ViT-B-32-openai", "an unpublished set"),
        ("xclip_of_mine-create", "not known"),
        ("res101", "not known"),
    ],
)
def test_the_remark_on_the_backbones_training_set(backbone, remark):
    (found,) = describe_training(backbone, 0.5)
    assert remark in found


def test_each_fused_backbone_gets_its_remark():
    for backbone in ("xclip-b32", "timm-resnet18.a1_in1k"):
        make_store(backbone=backbone, **make_vectors())
    output = run("train", "--backbone", "xclip-b32+timm:resnet18.a1_in1k", "--seeds", 1)
    assert "xclip-b32 was trained on Kinetics-400" in output
    assert "in1k was trained on ImageNet" in output
    assert "unpublished" not in output
