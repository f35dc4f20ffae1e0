"""`adgrove import`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adgrove.cli.common_options import AsJson
from adgrove.cli.output import print_json, print_table, print_text
from adgrove.cli.reading import reads_files
from adgrove.errors import AdgroveError
from adgrove.runtime.files import require_writable

if TYPE_CHECKING:
    from adgrove.tables import ReadOptions

_VARIABLES_SHOWN = 20


def _unsaid(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="What the file may not say")


@reads_files
def import_model(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="One model for all offers, or one for each offer."),
    ],
    output: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    reading: "ReadOptions",
    offer: Annotated[
        str, typer.Option(metavar="COL", help="The feature that holds the offer.")
    ] = "offer",
    offers: Annotated[
        str | None, _unsaid("A,B,...", "The offers. Several files give their own names by default.")
    ] = None,
    attributes: Annotated[
        Path | None, _unsaid("FILE", "A table of the features that describe each offer.")
    ] = None,
    features: Annotated[str | None, _unsaid("A,B,...", "The columns' names, in order.")] = None,
    categories: Annotated[
        list[str] | None,
        _unsaid("COL=A,B,...", "The names of a feature's codes, in order. May be repeated."),
    ] = None,
    missing: Annotated[
        float | None, _unsaid("X", "The number that XGBoost read as missing. 0 for sparse input.")
    ] = None,
    rounds: Annotated[int | None, _unsaid("N", "Keep only the first rounds of boosting.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the loaded model's draws.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a model file from an XGBoost (.json, .ubj) or LightGBM (.txt) click model."""
    from adgrove.importing import policies
    from adgrove.training import read_attributes

    require_writable(output, reading=[*files, attributes])
    names = None if offers is None else _listed(offers)
    policy = policies.import_model(
        files[0] if len(files) == 1 else _by_offer(files, names),
        offer,
        names if len(files) == 1 else None,
        attributes=read_attributes(attributes, offer, reading) if attributes else None,
        features=None if features is None else _listed(features),
        categories=dict(map(_named_list, categories or ())),
        missing=missing,
        rounds=rounds,
        seed=seed,
    )
    policy.save(output)
    importance = policy.importance
    if as_json:
        print_json({"offers": policy.offers, "importance": importance, "output": str(output)})
        return
    if shares := [[name, f"{share:.1%}"] for name, share in importance.items()]:
        print_table(
            "What it reads from contexts", ["Variable", "Importance"], shares[:_VARIABLES_SHOWN]
        )
    print_text(f"\nWrote {output}: {len(policy.offers):,} offers and {len(shares):,} variables.")


def _listed(text: str) -> list[str]:
    """Split at commas. A name that holds one goes in double quotes."""
    return [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]


def _named_list(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not values:
        raise AdgroveError(f"--categories takes COL=A,B,..., not {text!r}.")
    return name, _listed(values)


def _by_offer(files: list[Path], names: list[str] | None) -> dict[str, Path]:
    names = [file.stem for file in files] if names is None else names
    if not len(files) == len(names) == len(set(names)):
        raise AdgroveError(
            f"{len(files)} files need as many different offers, not {', '.join(names)}. "
            "Name them with --offers, in the order of the files."
        )
    return dict(zip(names, files, strict=True))
