"""Input past a limit is refused by a message that names the limit, under a cap on memory."""

import io
import resource
import zipfile

import numpy as np
import pytest

from tests.support import command, ended, start, sweep_file, tiny

BASE = "base: {data: digits, model: small_cnn, method: natural, epsilon: 0.1}\n"


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    return ended(start(*arguments, preexec_fn=cap))


def assert_refused(finished, limit):
    assert finished.code == 2
    assert limit in finished.err
    assert len(finished.err) < 1000


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (f"name: &a {'x' * 100_000}\nseeds: [{'*a,' * 20_000}]", "4 MiB"),
        (f"{BASE}seeds: [{'0,' * 600_000}0]", "limit of 500,000"),
        (f"{BASE}grid: {'{a: ' * 100}1{'}' * 100}", "limit of 50 levels"),
    ],
    ids=["aliases of a long text", "many values", "deep nesting"],
)
def test_a_sweep_file_past_a_limit(tmp_path, text, limit):
    (tmp_path / "large.yaml").write_text(text)
    assert_refused(capped("run", tmp_path / "large.yaml", "--dry-run"), limit)


@pytest.mark.parametrize("name", ["large.yaml", "sweep.yaml"])
def test_a_file_of_gigabytes_is_not_read(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.write(b"format: 1\n")
        file.truncate(8 * 2**30)
    assert_refused(capped("run", tmp_path / name, "--dry-run"), "MiB")


def test_an_array_s_header_is_checked_before_its_memory_is_taken(tmp_path):
    header = io.BytesIO()
    declared = {"descr": "|u1", "fortran_order": False, "shape": (10**8, 32, 32, 3)}
    np.lib.format.write_array_header_1_0(header, declared)
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
    base = tiny() | {"data": {"name": "npz", "path": "data.npz"}}
    assert_refused(command("run", sweep_file(tmp_path, base=base), "--dry-run"), "its header says")


@pytest.mark.parametrize(
    ("side", "limit"), [(4000, "limit of 2,048"), (2048, "need 39,062.57 GiB")]
)
def test_images_that_are_too_large(tmp_path, side, limit):
    count = 10**7
    images, labels = np.zeros((count, 1, 1), np.uint8), np.zeros(count, np.uint8)
    np.savez_compressed(tmp_path / "data.npz", x_train=images, y_train=labels)
    base = tiny() | {"data": {"name": "npz", "path": "data.npz", "image_size": side}}
    assert_refused(command("run", sweep_file(tmp_path, base=base), "--dry-run"), limit)


@pytest.mark.parametrize(
    ("override", "limit"),
    [
        (f"base.{'a.' * 1500}b=1", "limit of 50 parts"),
        (f"seeds=[{'9' * 5000}]", "limit of 100 digits"),
        (f"base.epochs=0x{'f' * 5000}", "limit of 100 digits"),
        ("search.budget=20001", "limit of 20,000"),
    ],
    ids=["a long path", "a long seed", "a long hexadecimal number", "a large budget"],
)
def test_an_override_past_a_limit(override, limit):
    assert_refused(command("run", "forge-rate-demo", override, "--dry-run"), limit)
