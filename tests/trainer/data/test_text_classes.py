"""Pre-training classes made from texts: who gets them, and what they may not hold."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    NAMES,
    SMALL,
    make_pretraining_texts,
    make_store,
    make_vectors,
    means,
    refusal,
    run,
    train,
    write_split,
)
from training import load

from gil.cache_format import schema
from gil.cache_format.names import official_classes
from gil.cache_format.pretraining_texts import TEXT_CLASSES
from gil.cache_format.reader import Store
from gil.trainer.data import overlap
from gil.trainer.data.text_classes import TextClasses

BOTH = "--method", "gil", "--method", "gil-paper", "--seeds", 1, "--setting", "zsl", *SMALL


def make_target(**changes):
    return make_store(**make_vectors() | {"pretraining_texts": make_pretraining_texts()} | changes)


def make_kinetics(count):
    labels = np.repeat(sorted(official_classes("kinetics400")[:count]), 3)
    make_store("kinetics400", **make_vectors(count, 3, seed=1) | {"label": labels})


def list_given(*arguments):
    methods = train(*BOTH, *arguments)[0]["data"][0]["methods"]
    return [methods[name]["terms"]["pre-training"] for name in ("gil", "gil-paper")]


def test_they_are_the_default_where_a_method_needs_them_and_real_classes_are_few():
    make_target()
    of_gil, of_paper = list_given()
    assert of_gil == "none" and of_paper.endswith(" classes made from texts")
    assert list_given("--pretrain", "none") == ["none", "none"]
    make_kinetics(20)
    real, both = list_given()
    assert real.endswith("of kinetics400") and both.startswith(f"{real} and ")
    assert list_given("--pretrain", "kinetics400") == [real, real]
    assert list_given("--pretrain", "Texts") == [of_paper, of_paper]
    make_kinetics(260)
    assert "texts" not in " ".join(list_given())


def test_every_output_says_that_they_depart_from_the_paper():
    make_target()
    printed = run("train", *BOTH, "--out", "out")
    files = "results.json", "report.html", "models/xclip-b32/toy/gil-paper/model.json"
    for text in (printed, *(Path("out", name).read_text() for name in files)):
        assert "gil-paper was pre-trained on classes made from texts, which departs" in " ".join(text.split())
    assert all(row in " ".join(printed.split()) for row in ("pre-training gil none", "semantics all descriptions"))
    assert "departs" not in Path("out/models/xclip-b32/toy/gil/model.json").read_text()


def test_none_overlaps_the_target_by_name_table_or_meaning_even_with_keep_overlap():
    labels = sorted(["Abseiling", "FrontCrawl", "hugging", *NAMES[3:]])
    vectors, texts = make_vectors() | {"label": np.repeat(labels, 15)}, make_pretraining_texts()
    texts[TEXT_CLASSES.index("yoga"), 0] = texts[TEXT_CLASSES.index("zumba"), 1] = vectors["texts"][5]
    make_target(**vectors, pretraining_texts=texts)
    used = train(*BOTH, "--keep-overlap")[0]["data"][0]["pretraining"]["texts"]
    twins = {"abseiling", "swimming front crawl", "hugging", "hugging (not baby)", "yoga", "zumba"}
    assert twins <= set(used["dropped_classes"])
    assert sorted(used["names"] + used["dropped_classes"]) == TEXT_CLASSES
    assert len(used["names"]) > 500


def test_the_table_of_overlaps_names_only_classes_that_exist():
    for dataset, table in json.loads(Path(overlap.__file__).with_name("kinetics_overlap.json").read_text()).items():
        assert set(table) <= set(official_classes(dataset))
        assert set(np.concatenate([*table.values()])) <= set(TEXT_CLASSES)


def test_a_class_with_real_clips_is_not_made_up_too():
    dataset = load(Store(schema.SAMPLE_CACHE / "xclip-b32/ucf101.zarr"))
    every, fewer = (TextClasses.for_target(dataset, "descriptions", real).classes for real in ([], ["making bed"]))
    assert set(every) - set(fewer) == {"making bed", "making the bed"}


@pytest.mark.parametrize(("setting", "lent"), [("gzsl", NAMES[:4]), ("continual-dynamic", None)])
def test_only_the_first_clips_that_a_learner_is_taught_lend(monkeypatch, setting, lent):
    dataset, lenders, make = load(make_target()), [], TextClasses.make_examples
    monkeypatch.setattr(TextClasses, "make_examples", lambda *each: lenders.append(each[1]) or make(*each))
    tasks = [] if lent else ["--tasks", 2]
    results, rows = train("--method", "main", "--set", "class_steps=1", "--setting", setting, *tasks, *write_split())
    lent = lent or results["data"][0]["splits"][0][setting][0]
    places = torch.cdist(lenders[0].features.double(), dataset.features.double()).argmin(1).numpy()
    assert {dataset.classes[label] for label in dataset.labels[places]} == set(lent)
    assert not set(dataset.clips[places]) & {row["clip"] for row in rows}


def test_a_made_up_class_lies_along_its_text_and_varies_as_the_lenders_do():
    dataset = load(make_target())
    texts, lenders = TextClasses.for_target(dataset, "descriptions", []), dataset.examples("descriptions")
    made = texts.make_examples(lenders, lenders.of_classes(np.arange(2)))
    assert len(made.semantics) == 2 + made.made_up.classes and torch.equal(made.features[:30], lenders.features[:30])
    centres = made.class_means()[2:]
    assert torch.cosine_similarity(centres - centres.mean(0), texts.semantics - texts.semantics.mean(0)).min() > 0.99
    spreads = [(each.features - each.class_means()[each.labels]).std().item() for each in (made, lenders)]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.05)


def test_the_shots_lend_where_no_class_is_seen():
    make_target()
    alone = "--method", "gil-paper", *SMALL, "--splits", "all", "--setting", "few-shot", "--shots", 1
    with_texts, without = (train(*alone, "--pretrain", name)[1] for name in ("texts", "none"))
    assert with_texts != without


def test_with_no_clip_to_borrow_from_the_texts_alone_teach_the_map():
    options = "--sample", "--dataset", "hmdb51", "--splits", "all", "--pretrain", "texts", "--setting", "zsl"
    results, _ = train(*options, "--method", "grczsl", "--set", "class_steps=4", "--set", "rate=0.001")
    assert means(results, "grczsl", "zsl")["accuracy"] > means(results, "text-names", "zsl")["accuracy"] - 5


def test_a_store_without_their_vectors_gets_the_remedy():
    make_store(**make_vectors())
    remedy = "gil-cache add-semantics descriptions --dataset toy --backbone xclip-b32"
    assert remedy in " ".join(refusal("train", "--pretrain", "texts").split())
    assert any(remedy in note for note in train(*BOTH)[0]["data"][0]["notes"])
