"""`blacksmith inspect`: closer looks at trained models."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from blacksmith.sweeps.cli.options import Folder, Format, Recipe, Seed, Weights

Folders = Annotated[list[str], typer.Argument(metavar="DIR...", help="Folders of sweeps or runs.")]
Attack = Annotated[str, typer.Option(help="Such as pgd50 or cascade, or your own.")]
Images = Annotated[int, typer.Option(min=1, help="Use the first so many test images.")]
Picture = Annotated[Path, typer.Option(help="A .png or .pdf file.")]


def classes(
    folder: Folder, recipe: Recipe = None, seed: Seed = None, format: Format = "terminal"
) -> None:
    """Print the stored test results for each class."""
    from blacksmith.sweeps.commands.classes import class_table

    print(class_table(folder, recipe, seed, format, bold=sys.stdout.isatty()), end="")


def transfer(
    folders: Folders,
    attack: Attack = "pgd10",
    images: Images = 500,
    recipe: Recipe = None,
    seed: Seed = None,
    weights: Weights = "selected",
    format: Annotated[str, typer.Option(help="terminal, markdown, latex or csv.")] = "terminal",
) -> None:
    """Attack each run, and test the others on its images.

    From a sweep, this takes the first seed of each recipe, or every seed of --recipe.
    """
    from blacksmith.common.yaml_text import load_yaml
    from blacksmith.sweeps.commands.transfer import transfer_table
    from blacksmith.sweeps.storage.choosing import runs_to_compare

    runs = runs_to_compare(folders, recipe, seed)
    print(transfer_table(runs, load_yaml(attack, "--attack"), images, weights, format), end="")


def images(
    folder: Folder,
    out: Picture = Path("images.png"),
    attack: Attack = "pgd10",
    images: Annotated[int, typer.Option(min=1, max=64, help="How many test images.")] = 16,
    recipe: Recipe = None,
    seed: Seed = None,
    weights: Weights = "selected",
) -> None:
    """Draw a run's clean and attacked images, with its predictions."""
    from blacksmith.common.yaml_text import load_yaml
    from blacksmith.sweeps.commands.pictures import write_image_sheet
    from blacksmith.sweeps.storage.choosing import first_of_each_recipe, only_run, runs_in

    run = only_run(first_of_each_recipe(runs_in(folder, recipe, seed)), "--recipe")
    write_image_sheet(run, load_yaml(attack, "--attack"), images, weights, out)
    print(out)


def loss(
    folders: Folders,
    out: Picture = Path("loss.png"),
    images: Images = 64,
    recipe: Recipe = None,
    seed: Seed = None,
    weights: Weights = "last",
) -> None:
    """Draw the loss along the FGSM direction and a random one, which shows a collapse.

    From a sweep, this takes the first seed of each recipe, or every seed of --recipe.
    """
    from blacksmith.sweeps.commands.pictures import write_loss_surfaces
    from blacksmith.sweeps.storage.choosing import runs_to_compare

    write_loss_surfaces(runs_to_compare(folders, recipe, seed), images, weights, out)
    print(out)
