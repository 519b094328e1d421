"""Curves as loggers write them: not probed in every epoch, and not one row to an epoch."""

import pytest

import blacksmith

HEALTHY, LOST = "70,52,42", "80,90,1"


def every(spacing, first, probes, header="epoch,clean,fgsm,pgd"):
    return "\n".join([header, *(f"{first + spacing * n},{row}" for n, row in enumerate(probes))])


CASES = {
    "every tenth, from 0": (every(10, 9, [HEALTHY] * 2 + [LOST] * 8), 29, 100, 70),
    "every tenth, from 1": (every(10, 10, [HEALTHY] * 2 + [LOST] * 8), 30, 100, 70),
    "a slow decline": (every(20, 19, [50, 43, 36, 30, 24, 19], "epoch,pgd"), None, 120, 0),
    "epochs without an attack": (
        every(1, 0, ["50,,", HEALTHY, "66,,", HEALTHY, "75,,", LOST, "81,,", "82,,"]),
        5,
        8,
        2,
    ),
    "training on rows of its own": (
        "epoch,step,train_loss,val_clean,val_fgsm,val_pgd\n"
        f"0,99,,{HEALTHY}\n0,99,1.9,,,\n1,199,1.5,,,\n1,199,,{LOST}\n2,299,0.4,,,",
        1,
        3,
        1,
    ),
    "the training attack's accuracy too": (
        every(1, 0, [f"40,{HEALTHY}", f"60,{LOST}"], "epoch,pgd,val_clean,val_fgsm,val_pgd10"),
        1,
        2,
        0,
    ),
}


@pytest.mark.parametrize(("text", "collapse", "epochs", "saved"), CASES.values(), ids=CASES)
def test_epochs_are_counted_as_epochs(tmp_path, text, collapse, epochs, saved):
    (tmp_path / "curves.csv").write_text(text)
    replayed = blacksmith.replay(tmp_path / "curves.csv", probe_size=1000, classes=10)
    assert replayed.runs["epoch"].dropna().tolist() == ([] if collapse is None else [collapse])
    assert replayed.cells[["epochs", "epochs saved"]].to_numpy().tolist() == [[epochs, saved]]
