"""What columns and values are called in print: by their keys, by the papers, or by the user."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from blacksmith.analysis.reading.columns import title
from blacksmith.common.catalogue import ATTACKS, DATA_SETS
from blacksmith.common.columns import PGD_NAME

_METHODS = {
    "at_awp": "AT-AWP",
    "blacksmith": "Blacksmith",
    "blacksmith_rs": "Blacksmith-RS",
    "fgsm_at": "FGSM",
    "fgsm_rs": "RS-FGSM",
    "free_at": "Free-AT",
    "grad_align": "GradAlign",
    "multi_grad": "MultiGrad",
    "natural": "Natural",
    "nu_at": "NuAT",
    "pgd2": "PGD-2",
    "pgd10": "PGD-10",
    "zero_grad": "ZeroGrad",
} | {
    name: name.upper().replace("_", "-")
    for name in (
        "atas elle fgsm_cuap fgsm_fuap fgsm_mep_cs fgsm_pco fgsm_pgi fgsm_rs_cs fgsm_uap gat liet "
        "mart n_aaer n_fgsm n_lap pgd_at pgd_at_wa r_lap rs_aaer sora ssat trades trades_awp v_lap"
    ).split()
}
_DATA_SETS = {name: kind.title for name, kind in DATA_SETS.items()}
_VIT_SIZES = {"tiny": "Ti", "small": "S", "base": "B", "large": "L"}
_MODELS = {
    "small_cnn": "Small CNN",
    "small_vit": "Small ViT",
    r"resnet(\d+)(_cifar|\..*)?": r"ResNet-\1",
    r"preact_resnet(\d+)": r"PreActResNet-\1",
    r"wrn_(\d+)_(\d+)": r"WRN-\1-\2",
    r"dm_wrn_(\d+)_(\d+)": r"DM-WRN-\1-\2",
    # Without the patch size, which `model.patch_size` may have changed.
    **{rf"vit_{size}_patch16_224(\..*)?": f"ViT-{letter}" for size, letter in _VIT_SIZES.items()},
    **{rf"deit_{size}_patch16_224(\..*)?": f"DeiT-{letter}" for size, letter in _VIT_SIZES.items()},
}
_TITLES = {
    **{name: kind.title for name, kind in ATTACKS.items()},
    "cascade_lower_bound": "Cascade, lower bound",
    "worst_case": "Worst case",
    "val_clean": "Validation clean",
    "val_fgsm": "Validation FGSM",
    "val_pgd": "Validation PGD",
    "val_short_cascade": "Validation short cascade",
    "lowest": "Lowest",
    "train_loss": "Training loss",
    "train_seconds": "Time (s)",
    "peak_memory_gb": "Memory (GiB)",
    "train_passes": "Passes",
    "guard_share": "Guard's share",
    "dataset": "Data set",
    "test_class": "Class",
    "optimizer.lr": "Learning rate",
    "method.forge_rate": "Forge rate λ",
    "method.forge_rate.start": "Forge rate λ",
    "method.step_ratio": "α/ε",
} | {
    word: word.capitalize()
    for word in (
        "alignment collapsed epoch epochs marks method model norm parent recipe schedule tuning"
    ).split()
}


@dataclass(frozen=True)
class Naming:
    """Names change only what is printed. Runs are still told apart by their values."""

    as_in_papers: bool = False
    own: Mapping[str, str] = field(default_factory=dict)  # by a column's name or by a value

    def title(self, column: str) -> str:
        """Return a column's printed name. A suffix such as `@4/255` stays as it is."""
        stem = re.split(r"@| [(\[]", column, maxsplit=1)[0]
        for key in (column, stem, stem.removeprefix("method.")):
            if key in self.own:
                return self.own[key] + ("" if key == column else column.removeprefix(stem))
        if not self.as_in_papers:
            return title(column)
        if pgd := PGD_NAME.fullmatch(stem):
            return "-".join(["PGD", *filter(None, pgd.groups())]) + column.removeprefix(stem)
        return _TITLES.get(stem, title(stem)) + column.removeprefix(stem)

    def value(self, column: str, text: str) -> str:
        """Return the printed name of a setting's value, which is given as `label` writes it."""
        for key in (f"{column}={text}", text):
            if key in self.own:
                return self.own[key]
        if not self.as_in_papers:
            return text
        kind = column.removesuffix(".name")
        for pattern, name in _MODELS.items() if kind == "model" else ():
            if found := re.fullmatch(pattern, text):
                return found.expand(name)
        return {"method": _METHODS, "dataset": _DATA_SETS}.get(kind, {}).get(text, text)
