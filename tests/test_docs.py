import re
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

import lib
from lib.files import ROOT
from lib.runner import find_notebooks

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[bf]*/README.md"))]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_examples(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


@pytest.mark.parametrize("page", [*PAGES, *find_notebooks()], ids=lambda page: str(page.relative_to(ROOT)))
def test_local_links_resolve(page):
    for path, anchor in re.findall(r"(?<!\")\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), (path, anchor)


@pytest.mark.slow
def test_the_readme_scores_a_defense(real, capsys):
    real()
    run_examples("README.md")
    assert "set3" in capsys.readouterr().out


@pytest.mark.slow
def test_the_attacks_page_makes_each_kind_of_example(tmp_path):
    names = run_examples("docs/attacks.md")
    assert names["example"].success and (tmp_path / "example.wav").is_file()
    assert names["garbled"].success and len(names["examples"]) == 3 and (tmp_path / "mine").is_dir()
    assert names["adaptive"].success and names["command"].transcript == "up"


@pytest.mark.slow
def test_the_defenses_page_recovers_and_detects(real):
    real()
    names = run_examples("docs/defenses.md")
    asr, attacked = names["asr"], names["attacked"]
    assert lib.normalize(names["inor"](asr, attacked.audio)) != attacked.target
    assert names["detector"](asr, attacked.audio).adversarial


@pytest.mark.slow
def test_the_redaction_page_masks_and_perturbs(tmp_path):
    names = run_examples("docs/redaction.md")
    assert names["result"].spans and (tmp_path / "redacted.wav").is_file()
    assert names["perturbed"].spans and names["perturbed"].audio.shape == names["audio"].shape


@pytest.mark.slow
def test_the_usage_page_scores_own_things_and_uses_a_cluster():
    names = run_examples("docs/usage.md")
    assert names["clip"].text == "yes it is five dollars"
    assert names["defended"].at["set0", "cer"] < 0.2 < names["backwards"].at["set0", "cer"]
    assert names["table"].at["set3", "target_rate"] == 0


def test_every_page_with_an_example_has_a_test_here():
    pages = [page.name for page in PAGES if "```python" in page.read_text()]
    assert pages and [name for name in pages if f'{name}")' not in Path(__file__).read_text()] == []


def test_the_citation_has_the_packages_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == version("misheard")
