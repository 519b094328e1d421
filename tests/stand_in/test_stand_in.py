import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_product_on_a_stand_in_accelerator():
    # The stand-in cannot be removed from a process, so its cases get one of their own.
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/stand_in/cases.py"]
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
