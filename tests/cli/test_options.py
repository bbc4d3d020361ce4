from dataclasses import fields

import pytest
from support import COMMANDS, make_store, make_vectors, refusal, run
from typer.main import get_command

from gil.cache_format.errors import InputError
from gil.cli import common, usage


def list_single_options():
    for name, app in COMMANDS.items():
        top = get_command(app)
        for verb, command in getattr(top, "commands", {"": top}).items():
            for param in command.params:
                if param.param_type_name == "option" and not param.multiple and not param.is_flag:
                    yield [name, *verb.split()], param.opts[0]


def test_no_command_drops_a_repeated_option():
    options = list(list_single_options())
    assert (["cache", "export"], "--dataset") in options
    for command, option in options:
        assert f"{option} takes one value, and was given 1 and 2" in refusal(*command, option, "1", f"{option}=2")


def test_the_same_value_twice_is_no_conflict():
    make_store(**make_vectors())
    assert "120 done" in run("cache", "info", "--dataset", "toy", "--dataset", "toy")


@pytest.mark.parametrize("command", [["train"], ["bench", "tables"]])
def test_a_parameter_is_not_given_two_values(command):
    assert "hidden both 8 and 16" in refusal(*command, "--sample", "--set", "hidden=8", "--set", "hidden=16")


@pytest.mark.parametrize(
    ("command", "not_offered"),
    [
        (["train"], {"texts_for_all"}),
        (["extract", "--dataset", "own"], set()),
        (["cache", "add-semantics", "names"], set()),
        (["bench", "speed"], set()),
        (
            ["bench", "tables"],
            {"settings", "first_seed", "shots", "tasks", "texts_for_all", "keep_overlap", "config", "overwrite"}
            | {"recalls", "false_alarms"},
        ),
    ],
)
def test_every_option_of_a_job_comes_from_its_command(command, not_offered, monkeypatch):
    """They are matched by name, so a slip in one would leave it at its default."""

    def check(record, arguments, **converted):
        names = {field.name for field in fields(record)}
        assert names - {*arguments, *converted} == not_offered
        assert names >= set(converted)
        raise InputError("checked")

    monkeypatch.setattr(usage, "gather", check)
    assert "checked" in refusal(*command)


def test_the_time_left_is_estimated_even_if_each_step_takes_minutes(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(common.time, "monotonic", lambda: now)
    monkeypatch.setattr(common.console, "get_time", lambda: now)
    with common.progress_bar("fits") as progress:
        for done in range(3):
            now = 100 * done
            progress(done, 10)
    assert capsys.readouterr().out == "2/10, 0.01 fits/s, 800 s left\n"
