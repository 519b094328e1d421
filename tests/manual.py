"""Follows a page of the manual as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")

# A server runs until the reader ends it, which this does once it has printed its address.
_UNTIL_READY = r"""{ exec \g<0>
} > address.txt &
until grep -qs http address.txt; do kill -0 $!; sleep 0.2; done
kill $!; wait $! || rm address.txt"""


def blocks_of(page):
    """The language and the text of each code block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def file_name(text):
    """A block that begins with a comment such as `# net.py` is a file to save."""
    named = re.match(r"# ([\w-]+\.(py|yaml))\n", text)
    return named and named[1]


def files_in(page):
    return {file_name(text): text for _, text in blocks_of(page) if file_name(text)}


def follow(page, folder, environment=None, programs=Path(sys.executable).parent):
    """Save the page's files and run its commands, in one shell. Returns what they print."""
    script = []
    for language, text in blocks_of(page):
        if name := file_name(text):
            script.append(f"cat > {name} <<'END_OF_BLOCK'\n{text}END_OF_BLOCK")
        elif language == "python":
            script.append(f"python - <<'END_OF_BLOCK'\n{text}END_OF_BLOCK")
        else:
            assert language == "bash", f"no test runs this block of {page}:\n{text}"
            script.append(re.sub(r"^blacksmith ui .*", _UNTIL_READY, text, flags=re.M))
    path = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", "\n".join(script)],
        cwd=folder,
        env=os.environ | path | (environment or {}),
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def compile_latex(folder, *tables, packages="booktabs"):
    """Returns pdflatex's log. The PDF is paper.pdf in the folder."""
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (folder / "paper.tex").write_text("\n".join([start, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout
