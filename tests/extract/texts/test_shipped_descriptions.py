import json
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run

from gil.cache_format.names import official_classes
from gil.cache_format.reader import Store
from gil.extract.texts import class_texts
from gil.extract.texts.class_texts import list_class_texts
from gil.extract.texts.shipped_descriptions import find_descriptions, list_twins

FILES = {file.stem: json.loads(file.read_bytes()) for file in (ROOT / "extract/texts/descriptions").iterdir()}
EVERYDAY = FILES["everyday"]
STORE = Path("cache/xclip-b32/own.zarr")


def described(name):
    return find_descriptions("own", [name]).get(name)


def test_every_everyday_action_has_eight_sentences_of_its_own():
    assert len(EVERYDAY) >= 300
    assert len({sentence for sentences in EVERYDAY.values() for sentence in sentences}) == 8 * len(EVERYDAY)
    assert set(map(len, EVERYDAY.values())) == {8}


def test_every_synonym_leads_to_its_action():
    shipped = FILES["kinetics"] | FILES["hmdb51"] | FILES["ucf101"] | EVERYDAY
    pairs = [(spelling, name) for name, synonyms in FILES["synonyms"].items() for spelling in (name, *synonyms)]
    assert [spelling for spelling, name in pairs if described(spelling) != shipped[name]] == []


@pytest.mark.parametrize(
    ("name", "file", "entry"),
    [
        ("Falls", "everyday", "falling"),
        ("sit_down", "everyday", "sitting down"),
        ("OpenTheDoor", "everyday", "opening a door"),
        ("a person riding a bike", "everyday", "riding a bicycle"),
        ("Punch", "everyday", "punching"),
        ("fencing", "ucf101", "Fencing"),
        ("push-up", "ucf101", "PushUps"),
        ("draw sword", "hmdb51", "draw_sword"),
        ("MilkingCow", "kinetics", "milking cow"),
    ],
)
def test_a_name_gets_the_first_file_that_has_it(name, file, entry):
    assert list_class_texts("", [name])["descriptions"].texts[0][4:] == FILES[file][entry]


@pytest.mark.parametrize(
    "name", ["Swing", "diving", "turn", "smoke", "noFight", "not falling", "normal", "other", "walk A", "the", "", "跑"]
)
def test_other_names_get_none(name):
    assert described(name) is None


def test_classes_that_match_one_entry_do_not_get_it():
    classes = ["run", "sit", "sitting", "walk", "walking"]
    found = find_descriptions("own", classes)
    assert list(found) == ["run", "sit", "sitting"]
    assert found["sit"] != found["sitting"]
    assert list_twins(classes) == ["walk", "walking"]


@pytest.mark.parametrize(
    ("dataset", "digest"),
    [("ucf101", "48c2cf3b"), ("hmdb51", "cc9e7a7d"), ("kinetics400", "052db042"), ("kinetics600", "ea882d3c")],
)
def test_the_public_datasets_keep_the_texts_that_their_results_rest_on(dataset, digest):
    texts = list_class_texts(dataset, list(official_classes(dataset)))["descriptions"]
    assert texts.about["texts_sha256"].startswith(digest)


def test_extraction_brings_descriptions_to_an_older_store_and_leaves_its_own_source(
    options, videos, weights, monkeypatch
):
    (videos / "wave").rename(videos / "step_3")
    with monkeypatch.context() as patch:
        patch.setattr(class_texts, "find_descriptions", lambda *_: {})
        run("extract", *options)
    Path("descriptions.json").write_text(json.dumps({"step_3": ["A lid is pressed on."]}))
    run("cache", "add-semantics", "descriptions.json", "--weights", weights)
    own = Store(STORE).read_text("own_descriptions")
    assert list(map(len, own.sentences)) == [12, 12, 12, 5]

    output = run("extract", *options)
    assert "descriptions for 3 of the 4 classes" in output
    assert "Only the name is known of step_3." in output
    assert "0 encoded" in output
    assert list(map(len, Store(STORE).read_text("descriptions").sentences)) == [12, 12, 12, 4]
    np.testing.assert_array_equal(Store(STORE).read_text("own_descriptions").vectors, own.vectors)
