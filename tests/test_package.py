"""The package's layers and public names."""

import ast
import graphlib
import subprocess
import sys

import pytest

import lib
from lib.files import PACKAGE

# A module imports from lower layers, or from its own without a cycle.
LAYERS = [
    "audio cache cluster decoding encoding files migration parallel progress seeds storage store tables text",
    "corpora corruptions metrics papers psychoacoustics quality recordings rooms segmentation splits "
    "statistics targets transforms",
    "example_search examples recognizers",
    "defenses privacy",
    "attacks",
    "attack_sets evaluation experiment fitting halving operations probes rates redaction_operations "
    "suite training verification",
    "bundled cli plots publish report runner scoreboard",
]
LAYER_INDEX = {name: index for index, names in enumerate(LAYERS) for name in names.split()}


def list_imports(path):
    """Yield the top-level modules of `lib` that a file imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, *parts = ".".join(filter(None, [getattr(node, "module", ""), alias.name])).split(".")
                if package == "lib" and parts and not parts[0].startswith("_"):
                    yield parts[0]


def test_imports_follow_the_layers():
    graph = {}
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        name = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        graph.setdefault(name, set()).update(set(list_imports(path)) - {name})
    assert set(graph) == set(LAYER_INDEX)
    assert [(a, b) for a in graph for b in graph[a] if LAYER_INDEX[b] > LAYER_INDEX[a]] == []
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError


def test_type_checkers_see_every_public_name():
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    block = next(node for node in tree.body if isinstance(node, ast.If))
    assert {alias.asname for node in block.body for alias in node.names} == set(dir(lib))


@pytest.mark.parametrize("name", lib.__all__)
def test_public_name_has_parameters_and_an_example(name):
    assert "Args:" in (docstring := getattr(lib, name).__doc__) and ">>> " in docstring


def test_tab_completion_does_not_import_torch():
    program = """
import sys, lib
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
with provisionalcompleter():
    found = InteractiveShell(user_ns={"lib": lib}).Completer.completions("lib.", 4)
    assert set(lib.__all__) <= {completion.text.rpartition(".")[2] for completion in found}
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_lib_leaves_the_process_settings_alone(save_tiny_model):
    program = f"""
import os, warnings
import matplotlib, pandas, scipy.stats, seaborn, sklearn.svm, torch, torchaudio, transformers
transformers.AutoModelForCTC.from_pretrained(directory := {str(save_tiny_model())!r})

def get_settings():
    style = dict.copy(matplotlib.rcParams)
    return dict(os.environ), list(warnings.filters), torch.get_num_threads(), style

import lib.audio, lib.text, jiwer, joblib, pooch, pywt
before = get_settings()
import lib.plots, lib.report
asr, examples = lib.load_recognizer(directory), lib.load_examples("bundled")[:2]
lib.attack(asr, examples[0].audio, "go", steps=1), lib.evaluate(asr, examples), lib.plots.create_panels()
for old, new in zip(before, get_settings()):
    assert old == new, (old, new)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
