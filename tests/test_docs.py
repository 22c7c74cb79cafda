"""The manual's links lead somewhere, and its examples run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import isobrew

ROOT = Path(__file__).parents[1]
PLACES = "*.md", "docs/*.md", "examples/*/*.md", "benchmarks/*.md"
PAGES = sorted(path.relative_to(ROOT).as_posix() for place in PLACES for path in ROOT.glob(place))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
DOWNLOADING = "examples/(embeddings|generate)/"  # .ci/examples runs these
# The package's programs need not be on the PATH.
PROGRAMS = {"python": [sys.executable]} | dict.fromkeys(["isobrew", "caffe"], (sys.executable, "-m", "isobrew"))


def text(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(text(page)) if kind == language]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_quoted_from_the_source(code):
    return code.startswith("@register")


def scripts(page):
    return [code for code in blocks(page, "python") if not is_quoted_from_the_source(code)]


def commands(page):
    """The shell examples on files that the repository holds, less any installing and downloading."""
    local = (re.sub(rf".*{DOWNLOADING}.*", "", code) for code in blocks(page, "sh"))
    return [re.sub(r".*pip install [^&\n]*(&&)?", "", code) for code in local if "examples/" in code]


def output_of(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", BLOCK.sub("", text(page))):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("page", [page for page in PAGES if scripts(page) or commands(page)])
def test_examples_run(page, tmp_path):
    if "onnx" in "".join(scripts(page) + commands(page)):
        pytest.importorskip("onnxruntime")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("snapshot_*"))
    # No shell runs them, since Windows has none that reads them.
    lines = [shlex.split(line, comments=True) for line in "".join(commands(page)).replace("\\\n", "").splitlines()]
    printed = "".join(output_of([*PROGRAMS[program], *words], tmp_path) for program, *words in filter(None, lines))
    output_of([sys.executable, "-c", "\n".join(scripts(page))], tmp_path)
    if page == "README.md":
        assert blocks(page, "text")[0] in printed


def test_the_built_in_layer_is_quoted_as_it_stands():
    (code,) = filter(is_quoted_from_the_source, blocks("docs/layers.md", "python"))
    assert code in text("src/isobrew/frontends/caffe/layers/core/activations.py")


def test_the_names_of_the_other_doors_are_documented():
    pytest.importorskip("onnx")
    from isobrew import backend

    assert not [name for name in (*isobrew.ort.__all__, *backend.__all__) if f"`{name}" not in text("docs/ort.md")]


def test_every_public_name_and_setting_is_documented():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    names = {*isobrew.__all__, *re.findall(r"\bISOBREW_[A-Z]+", sources)}
    assert not [name for name in names if f"`{name}`" not in text("docs/api.md")]
