"""`blacksmith evaluate MODEL`, and the cascade's stored results."""

import io
import shutil

import pandas as pd
import pytest
import torch
from torch import nn

import blacksmith
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.execution import evaluation
from blacksmith.trainable.evaluation.audit import most_breakable
from blacksmith.trainable.evaluation.chunks import Measured
from blacksmith.trainable.evaluation.results import store_chunk, stored_results
from tests.support import command, tiny

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

DATA = {"name": "digits", "train_size": 512, "val_size": 32, "test_size": 60, "image_size": 8}
PROBLEM = [*(f"data.{key}={value}" for key, value in DATA.items()), "epsilon=0.1", "batch_size=32"]
QUICK = ["--attacks", "fgsm", "--format", "csv"]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A run of ours, its export, and its row."""
    folder = tmp_path_factory.mktemp("own")
    settings = tiny(data=DATA, evaluate=["fgsm", "cascade"])
    row = blacksmith.train(settings, out=folder / "run").runs.iloc[0]
    blacksmith.export(folder / "run", folder / "exported")
    assert 0.1 < row["cascade"] < row["fgsm"] < row["clean"]
    return folder, row


def means(finished):
    assert finished.code == 0, finished.err
    table = pd.read_csv(io.StringIO(finished.out))
    return dict(zip(table["metric"], table["mean"] / 100, strict=True))


def cascade_result(folder):
    results = stored_results(RunFolder(Store.at(folder)))
    return next(result for result in results if result.attack.name == "cascade")


def saved(network, kind, file):
    example = (torch.rand(4, 1, 8, 8),)
    if kind == "traced":
        torch.jit.trace(network, example).save(file)
    elif kind == "frozen":
        torch.jit.freeze(torch.jit.trace(network, example)).save(file)
    else:
        batch = ({0: torch.export.Dim("batch", min=2, max=16)},) if kind == "dynamic" else None
        torch.export.save(torch.export.export(network, example, dynamic_shapes=batch), file)
    return file


def test_an_export_gives_its_run_s_figures_and_is_reported_beside_it(own, tmp_path):
    folder, row = own
    model = shutil.copy(folder / "exported/model.pt", tmp_path / "theirs.pt")
    finished = command("evaluate", model, *PROBLEM, "--out", tmp_path / "out", "--format", "csv")
    assert means(finished) == pytest.approx({"clean": row["clean"], "cascade": row["cascade"]})
    assert "warning" not in finished.err

    model.unlink()
    assert means(command("evaluate", tmp_path / "out", *QUICK))["fgsm"] == pytest.approx(
        row["fgsm"]
    )
    table = blacksmith.summarize(folder / "run", tmp_path / "out").query("metric == 'cascade'")
    assert list(table["model"]) == ["small_cnn", "theirs"]
    assert table["mean"].tolist() == pytest.approx([100 * row["cascade"]] * 2)
    assert table["collapsed"].isna().tolist() == [False, True]
    assert "copied from theirs.pt" in blacksmith.status(tmp_path / "out")
    page = blacksmith.report(folder / "run", tmp_path / "out", format="html")
    assert "theirs" in page
    assert "none for unknown" not in page


@pytest.mark.parametrize("kind", ["frozen", "fixed", "dynamic"])
def test_each_kind_of_file_gives_the_same_figures(own, tmp_path, kind):
    folder, row = own
    file = saved(blacksmith.load_model(folder / "run"), kind, tmp_path / "net.pt2")
    found = means(command("evaluate", file, *PROBLEM, *QUICK))
    assert found == pytest.approx({"clean": row["clean"], "fgsm": row["fgsm"]})


def test_a_name_with_a_checkpoint_and_its_normalisation(own, tmp_path):
    folder, row = own
    expected = pytest.approx({"clean": row["clean"], "fgsm": row["fgsm"]})
    network = blacksmith.load_model(folder / "run")
    state = {f"module.{key}": value for key, value in network.body.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "last.pth")
    named = ["evaluate", "small_cnn", *PROBLEM, *QUICK, f"model.pretrained={tmp_path}/last.pth"]
    assert "model.normalize: say how" in command(*named).err
    right = command(*named, "model.normalize=true")
    assert means(right) == expected
    assert "warning" not in right.err
    wrong = command(*named, "model.normalize={mean: [2], std: [3]}")
    assert "normalisation is probably wrong" in wrong.err
    assert "note: small_cnn: clean accuracy is" in wrong.err
    assert "is (16, 1, 3, 3)" in command(*named, "model.normalize=true", "model.args.width=8").err

    del state["module.head.weight"]
    torch.save(state, tmp_path / "last.pth")
    assert "lack 'head.weight'" in command(*named, "model.normalize=true").err
    exported = f"model.pretrained={folder}/exported/weights.safetensors"
    assert means(command(*named[:-1], exported)) == expected


def test_files_are_averaged_only_where_they_are_declared_seeds(own, tmp_path):
    network = blacksmith.load_model(own[0] / "run")
    for number in (0, 1):
        with torch.no_grad():
            network.body.head.bias[0] += 1
        file = saved(network, "traced", tmp_path / "net.pt")
        arguments = ["evaluate", file, *PROBLEM, *QUICK, "method=trades", "--out"]
        means(command(*arguments, tmp_path / f"file-{number}"))
        means(command(*arguments, tmp_path / f"seed-{number}", f"seed={number}"))
    assert set(blacksmith.summarize(*tmp_path.glob("file-*"))["n"]) == {1}
    assert set(blacksmith.summarize(*tmp_path.glob("seed-*"))["n"]) == {2}
    assert "holds a run with other" in command(*arguments, tmp_path / "file-0").err


def test_what_cannot_be_tested_is_refused_with_its_cause(own, tmp_path):
    folder, _ = own
    model = folder / "exported/model.pt"
    torch.save({"weight": torch.ones(1)}, tmp_path / "weights.pt")
    (tmp_path / "cut.pt").write_bytes(model.read_bytes()[:5000])
    wide = saved(nn.Sequential(nn.Flatten(), nn.Linear(64, 11)), "traced", tmp_path / "wide.pt")
    for arguments, message in [
        ([tmp_path / "weights.pt", *PROBLEM], "model.pretrained=FILE"),
        ([tmp_path / "cut.pt", *PROBLEM], "not a whole TorchScript"),
        ([wide, *PROBLEM], "11 logits, but the data has 10"),
        ([model, "data=digits", "epsilon=0.1"], "fails on images of"),
        ([model, "data=digits"], "epsilon"),
        ([model, *PROBLEM, "epochs=3"], "epochs"),
        ([model, *PROBLEM, "model.patch_size=4"], "its own architecture"),
        ([model, *PROBLEM, "--weights", "last"], "--weights does not apply"),
        ([model, *PROBLEM, "--format", "xlsx"], "xlsx"),
        ([model, *PROBLEM, "--attacks", "fgsm", "--audit", "5"], "only cascade"),
        (["no-such.pt", *PROBLEM], "neither a file nor"),
        (["small_cnn", *PROBLEM], "model.pretrained=FILE"),
        ([folder / "run", "epsilon=0.2"], "KEY=VALUE does not apply"),
    ]:
        finished = command("evaluate", *arguments)
        assert (finished.code, finished.out) == (2, "")
        assert message in finished.err


def test_an_audit_is_stored_bounded_and_never_redone(own, tmp_path, monkeypatch):
    folder, row = own
    out = shutil.copytree(folder / "run", tmp_path / "run")
    chunks = []

    def breaking_one(_, folder, chunk):
        """In place of AutoAttack, which finds nothing that the cascade has missed here."""
        chunks.append(chunk)
        flags = {"robust": "0".ljust(len(chunk.drawn), "1")}
        store_chunk(folder, chunk, Measured(flags=flags, details={}))

    monkeypatch.setattr(evaluation.Tester, "measure", breaking_one)
    table = command("evaluate", out, "--attacks", "cascade", "--audit", 6).out
    (chunk,) = chunks
    survivors = round(60 * row["cascade"])
    assert chunk.attack.name == "autoattack"
    assert [cascade_result(out).flags["robust"][place] for place in set(chunk.rows)] == ["1"] * 6
    audited = blacksmith.load(out).runs.iloc[0]
    assert audited["cascade"] == row["cascade"]
    assert audited["worst_case"] == (survivors - 1) / 60
    assert audited["cascade_lower_bound"] == (survivors - most_breakable(survivors, 6, 1)) / 60
    assert "AutoAttack broke 1 of 6" in " ".join(table.split())
    assert "autoattack" not in audited

    command("evaluate", out, "--attacks", "cascade", "--audit", 3)
    assert len(chunks) == 1
    command("evaluate", out, "--attacks", "cascade", "--audit", 1000)
    assert chunks[1].rows[:6] == chunk.rows
    assert blacksmith.load(out).runs.loc[0, "cascade_lower_bound"] == (survivors - 1) / 60


def test_a_real_audit_follows_its_cascade_in_one_call(own, tmp_path):
    model = own[0] / "exported/model.pt"
    options = ["--images", 10, "--audit", 1, "--out", tmp_path]
    assert command("evaluate", model, *PROBLEM, *options).code == 0
    result = cascade_result(tmp_path)
    assert (result.flags["audited"].count("1"), result.flags["audit"]) == (1, "1" * 10)


def test_a_model_without_survivors_has_a_bound_of_zero(own):
    model = own[0] / "exported/model.pt"
    found = means(command("evaluate", model, *PROBLEM, "epsilon=0.9", "--audit", 5, *QUICK[2:]))
    assert (found["cascade"], found["cascade_lower_bound"]) == (0, 0)


def test_an_interrupted_cascade_ends_as_an_unbroken_one(own, tmp_path, monkeypatch):
    monkeypatch.setattr("blacksmith.trainable.evaluation.chunks.QUICK_CHUNK", 30)
    arguments = ["evaluate", own[0] / "exported/model.pt", *PROBLEM, "--out"]
    command(*arguments, tmp_path / "whole")
    measure, measured = evaluation.Tester.measure, []

    def interrupted(tester, folder, chunk):
        measured.append((chunk.attack.name, chunk.start))
        if measured[-1] == ("cascade", 30) and len(measured) == 4:
            raise KeyboardInterrupt
        measure(tester, folder, chunk)

    monkeypatch.setattr(evaluation.Tester, "measure", interrupted)
    assert command(*arguments, tmp_path / "broken").code != 0
    assert command(*arguments, tmp_path / "broken").code == 0
    assert measured[4:] == [("cascade", 30)]
    whole, broken = cascade_result(tmp_path / "whole"), cascade_result(tmp_path / "broken")
    assert (whole.flags, whole.passes) == (broken.flags, broken.passes)
