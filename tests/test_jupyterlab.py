"""JupyterLab on loopback, in Chromium."""

import os
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from lib import files, runner

pytestmark = pytest.mark.slow
MINUTE = 60_000  # milliseconds


@pytest.fixture
def lab(tmp_path):
    """The address of a server on `tmp_path`, with no settings of the user's and no calls home."""
    own = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("RUNTIME", "CONFIG", "DATA")}
    own["JUPYTER_TOKEN"] = secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.news_url=None"]
    options.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    options.append("--LabApp.extension_manager=readonly")
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=os.environ | own
    )
    try:
        while not (
            found := [path for path in tmp_path.glob("RUNTIME/jpserver-*.json") if path.stat().st_size]
        ):
            assert server.poll() is None
            time.sleep(0.2)
        yield f"{files.read_json(found[0])['url']}lab/tree/trial.ipynb?token={own['JUPYTER_TOKEN']}"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def page():
    if not (chromium := os.environ.get("MISHEARD_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs Chromium, on the PATH or in MISHEARD_CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1200, "height": 12_000})  # cells out of view are not drawn
        browser.close()


def test_run_all_shows_progress_figures_and_players(page, lab, tmp_path):
    notebook = nbformat.read(*runner.find_notebooks(["01"]), 4)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs, cell.execution_count = [], None
        if "parameters" in cell.metadata.get("tags", []):
            cell.source += f"\noutput = {str(tmp_path)!r}"
    nbformat.write(notebook, tmp_path / "trial.ipynb")

    page.goto(lab)
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle", timeout=2 * MINUTE)
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu-item[data-command='runmenu:run-all']").click()
    outputs = page.locator(".jp-OutputArea-output")
    expect(outputs.filter(has_text="attack:").first).to_contain_text("it [", timeout=3 * MINUTE)
    page.screenshot(path=tmp_path / "running.png")
    expect(outputs.filter(has_text="Verdict")).to_contain_text("holds", timeout=8 * MINUTE)
    page.screenshot(path=tmp_path / "finished.png")

    expect(outputs.filter(has_text="Traceback").or_(outputs.filter(has_text="Warning"))).to_have_count(0)
    widths = outputs.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) == len(list(files.FIGURES.glob("01_*/*.png"))) and min(widths) > 500
    lengths = outputs.locator("audio").evaluate_all(
        "players => Promise.all(players.map(player => player.play().then(() => player.duration)))"
    )
    assert len(lengths) == 2 and min(lengths) > 1
