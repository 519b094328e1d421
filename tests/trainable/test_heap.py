import platform
import subprocess
import sys

import pytest

# In a process of its own, whose heap has no holes that could hold the blocks.
PROGRAM = """
import psutil, torch
from blacksmith.trainable.runtime.heap import freed_memory_kept
before = psutil.Process().memory_info().rss
with freed_memory_kept(torch.device("cpu")):
    blocks = [b"x" * 2**24 for _ in range(16)]
    del blocks
    print((psutil.Process().memory_info().rss - before) >> 20)
print((psutil.Process().memory_info().rss - before) >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_freed_memory_is_kept_and_then_given_back():
    during, after = map(int, subprocess.check_output([sys.executable, "-c", PROGRAM]).split())
    assert during > 200
    assert after < 50
