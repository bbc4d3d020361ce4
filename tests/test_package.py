"""The project as a whole: its layers, its start-up, its distributions, and the examples in its docs."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BELOW_BENCH = {"cache_format", "extract", "trainer"}
MAY_IMPORT = {
    "cache_format": set(),
    "extract": {"cache_format"},
    "trainer": {"cache_format"},
    "predict": BELOW_BENCH,
    "bench": BELOW_BENCH,
    "api": {*BELOW_BENCH, "predict"},
    "cli": {*BELOW_BENCH, "predict", "bench"},
}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    nodes = [node for file in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = [f"{node.module}.{node.names[0].name}" for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {module.split(".")[1] for module in modules if module.startswith("gil.")} - {package} == MAY_IMPORT[package]


@pytest.mark.parametrize("command", ["extract", "train", "predict", "cache", "bench"])
def test_help_needs_no_torch(command):
    code = f"import sys; from gil.cli.{command} import app; app(['--help'], standalone_mode=False)"
    assert python("-c", f"{code}; print('torch' in sys.modules)").stdout.endswith("False\n")


@pytest.mark.real
def test_a_wheel_built_from_the_sdist_runs_the_main_job_quietly_and_offline(data, tmp_path):
    from gil.extract.lazy_model import LazyModel

    assert LazyModel("xclip-b32").weights.file.exists()
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "cache", "data", "runs"))
    python("-m", "build", "--outdir", "dist", "source")
    python("-m", "pip", "install", "--no-deps", "--target", "site", *Path("dist").glob("*.whl"))
    for package in MAY_IMPORT:
        tracked = {path.relative_to(ROOT) for path in (ROOT / package).rglob("*.*") if "__pycache__" not in path.parts}
        assert [path for path in tracked if not Path("site/gil", path).exists()] == []
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "HF_ENDPOINT": "http://127.0.0.1:9"}
    assert "site" in python("-c", "import gil.cli; print(gil.cli.__file__)", env=environment).stdout
    clips = data / "clips/kinetics400"
    for command in (
        ["gil-extract", "--dataset", "own", "--videos", clips],
        ["gil-train", "--seeds", 1, "--out", "out"],
        ["gil-predict", clips / "pushing_cart", "--model", "out", "--class", "swimming"],
        ["gil-bench", "tables", "--sample", "--method", "gil", "--only", 2, "--seeds", 2],
    ):
        assert python(Path("site/bin", command[0]), *command[1:], env=environment).stderr == ""


@pytest.mark.real
def test_the_examples_of_the_api(data):
    first, *others = sorted((data / "clips/ucf101").iterdir())[:5]
    shutil.copytree(first, Path("new_clips", first.name))
    for folder in others:
        shutil.copytree(folder, Path("clips", folder.name))
    shutil.copy(next(first.iterdir()), "video.avi")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    Path("example.py").write_text("\n".join(examples))
    assert first.name in python("example.py").stdout
