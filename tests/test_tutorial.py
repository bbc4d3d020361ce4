"""The commands of docs/tutorial.md, in order, against the output that the page shows."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import FIXTURES, ROOT, run

DECIMAL = r"[+-]?\d+\.\d+"
NUMBER = r"[+-]?\d+(\.\d+)?"


def list_steps(page="docs/tutorial.md"):
    """Each command, and the output under it."""
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    return [step.split("\n", 1) for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]


def list_words(output):
    """Without what depends on the machine, or on the width of a number: precision, device, time, and a table's rule."""
    output = re.sub(r"(Encoding with \S+) in .*", r"\1", output)
    output = re.sub(r"Not using .*", "", output)  # a precision that this CPU turned out to lack
    output = re.sub(r"\d+/\d+, .* s left", "", output)  # progress, on a slow machine
    output = re.sub(r"\[(\S+), (\S+)\]", r"\1 \2", output)  # an interval's ends are numbers like any other
    output = re.sub(r"(\d)(%|\.$)", r"\1.0", output, flags=re.MULTILINE)  # and so are rounded scores
    return re.sub(rf"in {DECIMAL} s\.|─+", "", output).split()


def loosen(word):
    """Precisions differ a little, and so tip a clip or two, or join other clips into groups and change the folds."""
    if not re.fullmatch(NUMBER, word):
        return word
    if "." not in word:
        return pytest.approx(float(word), abs=0 if len(word) == 1 else 8)
    is_probability = re.fullmatch(r"\d\.\d{3}", word)
    return pytest.approx(float(word), abs=0.06 if is_probability else 6)


def lay_out_clips(source):
    *taught, tried = sorted((source / "PushUps").iterdir())
    Path("new_clips/push_ups").mkdir(parents=True)
    for clip in taught:
        shutil.copy(clip, "new_clips/push_ups")
    shutil.copy(tried, "pushups.avi")
    shutil.copy(max((source / "Archery").iterdir()), "archery.avi")


@pytest.mark.real
def test_the_tutorial_shows_what_its_commands_print(data):
    """The test data lacks the fights' videos. Their vectors stand in, and the two steps that read them are not run."""
    lay_out_clips(data / "clips/ucf101")
    run("cache", "import", FIXTURES / "fights/xclip-b32.npz", "--dataset", "fights", "--backbone", "xclip-b32")
    steps = [step for step in list_steps() if not re.search(r"fights/|--videos fights", step[0])]
    assert len(steps) == len(list_steps()) - 2
    assert {command.split()[0] for command, _ in steps} == {"gil-extract", "gil-train", "gil-predict"}
    for command, shown in steps:
        printed = list_words(run(*shlex.split(command.removeprefix("gil-"))))
        found = [float(word) if re.fullmatch(NUMBER, word) else word for word in printed]
        assert found == [loosen(word) for word in list_words(shown)], command
    assert Path("run/report.html").is_file()


def test_the_readme_shows_a_step_of_the_tutorial():
    (step,) = list_steps("README.md")
    assert step in list_steps()
