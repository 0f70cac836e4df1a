"""Doctest runs the Python samples. The commands would take hours, so their options are checked."""

import importlib
import json
import re
import shlex

import pytest

from tests.examples.scripts import ROOT

TEXT = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def test_every_python_sample_is_a_doctest():
    assert set(re.findall(r"^```(\w+)", TEXT, re.MULTILINE)) == {"pycon", "sh", "text"}


@pytest.mark.parametrize(
    ("script", "options"),
    sorted(set(re.findall(r"python examples/(bert|gan|resnet18|tune_order)\.py([^`\n]*)", TEXT))),
)
def test_commands_parse(script, options):
    assert importlib.import_module(script).parse(shlex.split(options)).output


def test_commands_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", TEXT, re.MULTILINE)) <= set(targets)
    for module in re.findall(r"python -m ([\w.]+)", TEXT):
        assert importlib.util.find_spec(module)
    for script in re.findall(r"examples/\w+\.py", TEXT):
        assert (ROOT / script).is_file()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_manual_has_each_notebook_as_it_is(path):
    page = (ROOT / "docs/notebooks" / f"{path.stem}.md").read_text("utf-8")
    for cell in json.loads(path.read_bytes())["cells"]:
        is_shown = "notebook-only" not in cell["metadata"].get("tags", [])
        assert ("".join(cell["source"]) in page) == is_shown, "Run `make notebooks`."
