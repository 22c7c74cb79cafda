"""The manual's links lead somewhere, its examples run, and its lists are complete.

A page's code blocks run in order, in a folder that holds a copy of examples/:

- `sh`: each line must succeed, unless its comment says "exits with N".
- `python`: blocks with no commands between them are one script.
- `protobuf`: it must load as a net.
- `output`: its lines must have been printed since the last such block, in order, with "..." standing for any text.
- A block after "Save this as `NAME`:" is written to that file.
- A block after "from [...](PATH):" must stand in that file.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import isobrew
from isobrew import cli

ROOT = Path(__file__).parents[1]
PLACES = "*.md", "docs/*.md", "examples/*/*.md", "benchmarks/*.md"
PAGES = sorted(path.relative_to(ROOT).as_posix() for place in PLACES for path in ROOT.glob(place))
BLOCK = re.compile(
    r"(?:ave\sthis\sas\s`(?P<saved>\S+)`:\n\n|from\s\[[^]]+\]\((?P<quoted>\S+)\):\n\n)?"
    r"^```(?P<language>\w*)\n(?P<code>.*?)^```",
    re.DOTALL | re.MULTILINE,
)
SLOW = {f"docs/{name}.md" for name in ("audit", "onnx", "training", "workers")}
SLOW |= {f"examples/{name}/README.md" for name in ("detector", "digits")}
NEEDS = {"cv2": "cv2", "onnx": "onnxruntime"}  # a word in a page's examples, and the module that it takes
# The package's programs need not be on the PATH.
PROGRAMS = {"python": [sys.executable]} | dict.fromkeys(["isobrew", "caffe"], (sys.executable, "-m", "isobrew"))
INSTALLING = re.compile(r".*pip install [^&]*(&&)?")
NOT_RUN = re.compile("pytest|tests/|-m benchmarks|examples/(embeddings|generate)/")  # .ci/examples runs the last


def text(page):
    return (ROOT / page).read_text("utf-8")


def prose(page):
    return re.sub(r"^```.*?^```", "", text(page), flags=re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [block["code"] for block in BLOCK.finditer(text(page)) if block["language"] == language]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def commands(code):
    """Each one's words and exit status. No shell runs them, since Windows has none that reads them."""
    for line in code.replace("\\\n", "").splitlines():
        words = shlex.split(INSTALLING.sub("", line), comments=True)
        if words and not NOT_RUN.search(line):
            status = re.search(r"# exits with (\d)", line)
            yield [*PROGRAMS[words[0]], *words[1:]], int(status[1]) if status else 0


def has_examples(page):
    return blocks(page, "python") or blocks(page, "protobuf") or list(commands("".join(blocks(page, "sh"))))


class Reader:
    """Follows a page in a folder, and keeps what is printed."""

    def __init__(self, page, folder):
        self.page, self.folder, self.script, self.printed = ROOT / page, folder, "", ""

    def run(self, command, status=0):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace")
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        self.printed += done.stdout + done.stderr

    def finish_script(self):
        if self.script:
            (self.folder / "page.py").write_text(self.script, "utf-8")  # a file, which child processes can import
            self.run([sys.executable, "page.py"])
        self.script = ""

    def follow(self, saved, quoted, language, code):
        if saved:
            (self.folder / saved).write_text(code, "utf-8")
        elif quoted:
            assert code in text(self.page.parent / quoted)
        elif language == "python":
            self.script += code
        elif language == "protobuf":
            self.script += f"open('page.prototxt', 'w').write({code!r})\n"
            self.script += "import isobrew\nisobrew.load('page.prototxt')\n"
        elif language == "sh":
            self.finish_script()
            for command, status in commands(code):
                self.run(command, status)
        elif language == "output":
            self.finish_script()
            pieces = [re.escape(" ".join(piece.split())) for piece in re.split(r"\.\.\.|\n", code)]
            assert re.search(".*".join(filter(None, pieces)), " ".join(self.printed.split())), self.printed
            self.printed = ""


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_links_every_page():
    assert not [page for page in PAGES if page.startswith("docs/") and f"]({page}" not in text("README.md")]


def test_the_pages_that_the_code_names_exist():
    code = "".join(text(path) for folder in ("src", "tests", "examples") for path in (ROOT / folder).rglob("*.py"))
    assert set(re.findall(r"\bdocs/[\w-]+\.md", code)) <= set(PAGES)


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=pytest.mark.slow if page in SLOW else ()) for page in PAGES if has_examples(page)]
)
def test_examples_run(page, tmp_path):
    found = list(BLOCK.finditer(text(page)))
    for word, module in NEEDS.items():
        if any(word in block["code"] for block in found):
            pytest.importorskip(module)
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("snapshot_*"))
    reader = Reader(page, (tmp_path / page).parent if "In this folder" in prose(page) else tmp_path)
    for block in found:
        reader.follow(**block.groupdict())
    reader.finish_script()


def test_the_commands_for_windows_are_the_readmes():
    spelled = "".join(blocks("README.md", "sh")).replace("python3", "py")
    assert blocks("docs/platforms.md", "bat") == [spelled.replace(". .venv/bin/activate", r".venv\Scripts\activate")]


def test_every_command_is_listed():
    assert not [name for name in cli.COMMANDS if not re.search(rf"`{name}(\.py)?`", text("docs/commands.md"))]


def test_every_layer_type_is_listed():
    script = "import caffe; print(*caffe.layer_type_list())"  # in this process, tests may have added types
    types = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    supported = text("docs/layers.md").partition("## Not supported")[0]
    assert types and set(types) <= set(re.findall(r"\w+", supported))


def test_every_operator_is_listed():
    pytest.importorskip("onnx")
    import isobrew.frontends.onnx.graph  # noqa: F401
    from isobrew.frontends.onnx.operator import OPERATORS

    tables = re.findall(r"^\|[^|\n]*\| Operators \|\n((?:\|.*\n)+)", text("docs/operators.md"), re.MULTILINE)
    listed = {word for row in "".join(tables).splitlines() for word in re.findall(r"\w+", row.split("|")[2])}
    assert {name.rpartition(".")[2] for key in OPERATORS for name in key.split("+")} <= listed


def test_the_names_of_the_other_interfaces_are_documented():
    pytest.importorskip("onnx")
    from isobrew import backend, extend

    assert not [name for name in (*isobrew.ort.__all__, *backend.__all__) if f"`{name}" not in text("docs/ort.md")]
    assert not [name for name in extend.__all__ if not re.search(rf"[`@.]{name}\b", text("docs/extending.md"))]


def test_every_public_name_and_setting_is_documented():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    names = {*isobrew.__all__, *re.findall(r"\bISOBREW_[A-Z]+", sources)}
    assert not [name for name in names if f"`{name}`" not in text("docs/api.md")]
