"""From a sweep file to its runs. Nothing here starts Ray."""

import subprocess
import sys

import pytest

import blacksmith
from blacksmith.sweeps.sweep_file.plan import make_plan
from blacksmith.sweeps.sweep_file.reading import presets, read_sweep
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from tests.support import command, sweep_file, tiny

BASE = "base: {data: digits, model: small_cnn, method: n_fgsm, epsilon: 8/255}\n"
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
TEN = list(range(1, 11))
SEARCH = BASE + "search: {space: {%s}}"


def cells(file, *overrides):
    return {cell.name: cell.spec.settings for cell in make_plan(read_sweep(file, overrides)).cells}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "seeds: [0]\nseeds: [1]\n", 'duplicate key "seeds"'),
        (BASE + "extends: bad.yaml\n", "cycle: bad.yaml → bad.yaml"),
        (BASE + "extends: quickstar\n", "Did you mean 'quickstart'?"),
        (BASE + "grid: {}\n", "grid: is empty"),
        (BASE + "grid: {epsilon: []}\n", "grid.epsilon: is empty"),
        (BASE + "grid: {method.forge_rate: [0.5]}\n", "no such setting of n_fgsm"),
        (BASE + "grid: {epsilon: [8/255, 16]}\n", "Did you mean 16/255?"),
        (BASE + "grid: {seed: [1, 2]}\n", "top-level key `seeds`"),
        (BASE + "grid: {outcome: {a: {epochs: 1}}}\n", "'outcome' is taken"),
        (BASE + "grid: {a: {x: {epochs: 1}}, epochs: [2]}\n", "epochs: is set twice"),
        (
            BASE + "grid:\n" + "".join(f"  k{n}: {TEN}\n" for n in range(12)),
            "over the limit of 20,000",
        ),
        (BASE + "seeds: 3\n", "[0, 1, 2] for three seeds"),
        (BASE + "seeds: [1, 1]\n", "listed twice"),
        (BASE + "seed: [1]\n", "Did you mean 'seeds'?"),
        (BASE + "evaluate: [autoatack]\n", "Did you mean 'autoattack'?"),
        (BASE + "resources: {gpu: 2}\n", "one device"),
        (BASE + "asha: {grace: 5}\n", "asha.grace = 5"),
        (BASE + "asha: perhaps\n", "asha"),
        (BASE + "name: !!python/object/apply:os.getcwd []\n", "could not determine a constructor"),
        (BASE + "grid:\n\tepochs: [1]\n", "line 3"),
        (BOMB, "aliases expand"),
        ("a: &a [*a]\n", "contains itself"),
        ("", "expected a mapping"),
        ("base: [1]\n", "base"),
        ("base: {data: digits}\n", "epsilon: is missing"),
        (SEARCH % "epsilon: [0.1, 0.2]", "the easiest test"),
        (SEARCH % "probe.steps: [1, 2]", "the easiest test"),
        (SEARCH % "optimizer.lr: {low: 1, high: 0.1}", "must be above low"),
        (SEARCH % "optimizer.lr: {low: 0, high: 1}", "optimizer.lr = 0"),
        (SEARCH % "optimiser.lr: {low: 0.1, high: 1}", "Did you mean 'optimizer'?"),
        (SEARCH % "schedule: [cyclic, cosin]", "Did you mean 'cosine'?"),
        (BASE + "search: {space: {epochs: [1, 2]}, confirm_seeds: [0]}", "must be fresh"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_gets_one_message_and_starts_nothing(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    done = command("run", tmp_path / "bad.yaml", "--out", tmp_path / "out")
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert done.err.count("error:") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [("epochs=5", "'base.epochs'"), ("base.epochs", "KEY=VALUE"), ("seeds=[0", "not valid YAML"),
     ("grid.recipe=[FGSN]", "Did you mean 'FGSM'?"), ("search.space.x=1", "search.space.x")],
)  # fmt: skip
def test_bad_overrides(override, message):
    done = command("run", "quickstart", override, "--dry-run")
    assert done.code == 2
    assert message in done.err


def test_a_file_as_windows_saves_it_gives_the_same_runs(tmp_path):
    (tmp_path / "a.yaml").write_text(BASE + "name: s\n")
    typed = (
        BASE.replace("8/255", "8.0/255, optimizer: {weight_decay: 5e-4}") + "name: s\nasha: off\n"
    )
    (tmp_path / "b é.yaml").write_bytes(b"\xef\xbb\xbf" + typed.replace("\n", "\r\n").encode())
    first, second = (
        command("run", tmp_path / name, "--dry-run") for name in ("a.yaml", "b é.yaml")
    )
    assert first == second
    assert first.out.endswith("s: 1 run (1 cell × 1 seed)\n")


def test_precedence_from_what_is_extended_to_the_command_line(tmp_path):
    optimizer = {"name": "sgd", "lr": 1, "momentum": 0.1}
    sweep_file(
        tmp_path,
        "parent",
        base=tiny(optimizer=optimizer, epochs=1, batch_size=11),
        grid={"epsilon": [0.3]},
    )
    variants = {"A": {"epochs": 3, "batch_size": 13}, "B": {"optimizer": "adamw"}}
    file = sweep_file(
        tmp_path, extends="parent.yml", base={"epochs": 2, "optimizer.lr": 2}, grid={"v": variants}
    )
    a, b = cells(file, "base.batch_size=14").values()
    assert (a.epsilon, a.optimizer.momentum, a.optimizer.lr, a.epochs, a.batch_size) == (
        0.1,
        0.1,
        2,
        3,
        14,
    )
    assert (b.optimizer.name, b.optimizer.lr, b.epochs) == ("adamw", 1e-3, 2)


def test_the_command_line_fixes_narrows_or_adds_an_axis(tmp_path):
    file = sweep_file(
        tmp_path, base=tiny(), grid={"method": ["pgd2", "gat"], "epsilon": ["8/255", 0.2]}
    )
    assert list(cells(file, "base.epsilon=0.3")) == ["pgd2", "gat"]
    assert list(cells(file, "grid.method=null", "grid.epsilon=[0.3]")) == ["fgsm_rs epsilon=0.3"]
    assert list(cells("quickstart", "grid.recipe=[PGD-2]", "grid.epochs=[1]")) == ["PGD-2 epochs=1"]


def test_equal_cells_run_once(tmp_path):
    plan = make_plan(read_sweep({"base": tiny(), "grid": {"method": ["N-FGSM", "n_fgsm"]}}, ()))
    assert len(plan.cells) == 1
    assert "runs once" in plan.warnings[0]


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    (tmp_path / "sub").mkdir()
    sweep_file(tmp_path / "sub", "parent", base={"data": {"name": "folder", "path": "images"}})
    file = sweep_file(
        tmp_path, extends="sub/parent.yml", grid={"model.pretrained": ["w.pt", False]}
    )
    sweep = read_sweep(file, ())
    assert sweep.base["data"]["path"] == str(tmp_path / "sub/images")
    assert sweep.grid["model.pretrained"] == [str(tmp_path / "w.pt"), False]


def test_asha_is_on_for_searches_and_off_for_grids():
    assert read_sweep("forge-rate-demo", ()).asha_settings.grace > 0
    assert read_sweep("forge-rate-demo", ["asha=false"]).asha_settings is None
    assert read_sweep("quickstart", ()).asha_settings is None


@pytest.mark.parametrize(
    ("preset", "count"),
    [
        ("fastat-cifar10", 63),
        ("fastat-cifar100", 63),
        ("fastat-tiny-imagenet", 60),
        ("fastat-demo", 44),
    ],
)
def test_a_dry_run_lists_the_runs_and_writes_nothing(tmp_path, monkeypatch, preset, count):
    monkeypatch.chdir(tmp_path)
    *runs, summary = command("run", preset, "--dry-run").out.splitlines()
    assert len(set(runs)) == count
    assert summary.startswith(f"{preset}: {count} runs")
    assert not list(tmp_path.iterdir())


def test_the_fastat_presets_keep_the_benchmark_s_protocol():
    by_method = cells("fastat-cifar100")
    free, liet, plain = by_method["free_at"], by_method["liet"], by_method["pgd_at"]
    assert (free.epochs, free.schedule.name, free.schedule.stretch) == (50, "one_cycle", 4)
    assert (liet.label_smoothing, liet.method.js_weight) == (0.8, 200)
    assert (plain.average_decay, plain.select, plain.on_collapse) == (None, "last", "continue")
    assert by_method["zero_grad"].method.zero_quantile == 0.45


@pytest.mark.parametrize(
    ("kind", "names"),
    [("methods", [name for name, method in METHODS.items() if is_built_in(method)]),
     ("presets", presets()), ("models", ["small_vit", "resnet18_cifar"]), ("attacks", ["cr"])],
)  # fmt: skip
def test_lists_give_the_name_first(kind, names):
    lines = [line.split(maxsplit=1) for line in command("list", kind).out.splitlines()]
    assert set(names) <= {name for name, _ in lines}


def test_reading_commands_import_neither_torch_nor_ray(tmp_path):
    settings = [f"{key}={value}" for key, value in tiny().items()]
    assert command("train", *settings, "--out", tmp_path).code == 0
    script = (
        "import sys\nfrom tests.support import command\n"
        "for words in (['--help'], *([c, sys.argv[1]] for c in ('status', 'report', 'replay'))):\n"
        "    assert command(*words).code == 0, words\n"
        "print({'torch', 'ray', 'mlflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"


def test_an_axis_of_one_method_leaves_the_others_as_controls():
    small = ["base.data=digits", "base.model=small_vit", "grid.epsilon=[0.1]"]
    assert list(cells("forge-rate-map", *small, "grid.method.forge_rate=[0,step]")) == [
        "epsilon=0.1 blacksmith forge_rate=0",
        "epsilon=0.1 blacksmith forge_rate=step",
        "epsilon=0.1 pgd2",
    ]
    with pytest.raises(blacksmith.InputError, match="no such setting of pgd2"):
        cells("forge-rate-map", *small, "grid.method=[pgd2]")
