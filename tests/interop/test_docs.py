"""Every code block of the manual runs, unless its first line is a comment such as `# Needs Docker.`"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import manual
import pytest
from conftest import BINARY, EXTENSIONS
from manual import ROOT, blocks

PAGES = sorted(
    str(page.relative_to(ROOT))
    for pattern in ["*.md", "docs/*.md", "fuzz/*.md", "python/*.md", "tests/formats/*.md"]
    for page in ROOT.glob(pattern)
)
# The pages that take a running server for granted.
SERVED = ["docs/engines.md", "docs/protocol.md", "docs/python.md", "python/README.md"]
# What a page's prose tells the reader to set.
VARIABLES = {"docs/deploy.md": {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": "deploy/secrets/tls.crt"}}
# A block that calls another program, such as cargo, pip or docker, fails until it is marked.
PROGRAMS = ["bash", "cut", "mkdir", "openssl"]


@pytest.fixture
def home():
    # pytest's own directories can be too deep for the address of a Unix socket.
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        for name in ["bin", "deploy"]:
            (home / name).mkdir()
        shutil.copytree(ROOT / "samples", home / "samples")
        (home / "node_modules").symlink_to(EXTENSIONS / "node_modules")
        (home / "bin/anabranch").symlink_to(BINARY)
        (home / "bin/python3").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        (home / "bin/python3").chmod(0o755)
        for program in PROGRAMS:
            (home / "bin" / program).symlink_to(shutil.which(program))
        yield home


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_blocks_run_and_print_what_they_say(page, home):
    environment = {
        **os.environ,
        **dict.fromkeys(["HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"], home),
        **VARIABLES.get(page, {}),
        "PATH": home / "bin",
        "PYTHONPATH": ROOT / "python",
        "DUCKDB_EXTENSIONS": EXTENSIONS,
    }
    prelude = "anabranch serve" if page in SERVED else ""
    ran = subprocess.run([sys.executable, manual.__file__, page, prelude], cwd=home, env=environment)
    assert ran.returncode == 0, "the last block that stdout names failed: mend it, or mark what it needs"


def test_the_rust_blocks_are_doctests():
    crates = "".join(crate.read_text() for crate in ROOT.glob("runtime/*/src/lib.rs"))
    doctested = re.findall(r'#\[doc = include_str!\("\.\./\.\./\.\./(.*)"\)\]', crates)
    assert {page for page in PAGES for block in blocks(page) if block.language == "rust"} == set(doctested)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    page = ROOT / page
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\|.*?\]\((docs/[\w-]+\.md)\)", prose(ROOT / "README.md"), re.MULTILINE)
    assert sorted(listed) == [page for page in PAGES if page.startswith("docs/")]
