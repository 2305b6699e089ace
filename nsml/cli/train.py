"""`nsml train`."""

from pathlib import Path
from typing import Annotated, Any

import jax
from typer import Argument, Option

from nsml.cli.options import Overwrite, Seed
from nsml.cli.output import progress_bars
from nsml.detection.detectors import Schedule, train_classifier, train_flow
from nsml.detection.mock_sets import split_by_eos
from nsml.errors import InputError
from nsml.io.detectors import save_detector
from nsml.io.files import check_writable
from nsml.io.mocks import load_mocks
from nsml.learning.mlp import ACTIVATIONS
from nsml.populations.generate import check_count_and_seed


def train(
    mocks: Annotated[
        list[Path],
        Argument(help="From `nsml mock`. One file trains a flow; two, a classifier of 0 and 1."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The HDF5 file to write.")],
    epochs: Annotated[int, Option(help="Passes over the catalogs.")] = 100,
    learning_rate: Annotated[float, Option(help="In the first step.")] = 0.01,
    final_learning_rate: Annotated[
        float | None, Option(help="In the last step. Default: a tenth of the first.")
    ] = None,
    batch_size: Annotated[int, Option(help="Catalogs in a step.")] = 1024,
    hidden: Annotated[
        str | None,
        Option(help="Widths of the hidden layers. Default: 40,80,40, or for a flow 4,4,4,4."),
    ] = None,
    activation: Annotated[
        str | None, Option(help=f"{', '.join(ACTIVATIONS)}. Default: relu, or for a flow tanh.")
    ] = None,
    validation_share: Annotated[float, Option(help="The share of the EOS held out.")] = 0.2,
    false_alarm_rate: Annotated[
        float | None, Option(help="Sets a flow's threshold. Default: 0.01.")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train an anomaly-detecting flow, or a classifier, on mock catalogs."""
    check_writable(output, overwrite=overwrite)
    check_count_and_seed(1, seed)
    if len(mocks) > 2:
        raise InputError(
            f"Give one mock file for a flow or two for a classifier, not {len(mocks)}."
        )
    if len(mocks) == 2 and false_alarm_rate is not None:
        raise InputError("--false-alarm-rate is for a flow, which takes one mock file.")
    final = learning_rate / 10 if final_learning_rate is None else final_learning_rate
    schedule = Schedule(epochs, learning_rate, final, batch_size)
    given = {
        "hidden": None if hidden is None else _widths(hidden),
        "activation": activation,
        "false_alarm_rate": false_alarm_rate,
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    split_key, key = jax.random.split(jax.random.key(seed))
    training, validation = split_by_eos(
        list(map(load_mocks, mocks)), validation_share, key=split_key
    )
    with progress_bars() as progress:
        options |= {"progress": progress, "key": key}
        if len(mocks) == 1:
            detector = train_flow(training[0], validation[0], schedule, **options)
        else:
            detector = train_classifier(training, validation, schedule, **options)
    save_detector(output, detector, overwrite=overwrite)
    best, kind = detector.best, "flow" if len(mocks) == 1 else "classifier"
    print(f"Wrote a {kind} to {output}.")
    print(f"Least validation loss: {best.validation_loss:.4g}, in epoch {best.number} of {epochs}.")
    if detector.threshold is not None:
        print(f"Threshold of the latent distance: {detector.threshold:.3f}.")


def _widths(text: str) -> list[int]:
    try:
        return [int(width) for width in text.split(",")]
    except ValueError:
        raise InputError(f"--hidden takes widths such as 40,80,40, not {text!r}.") from None
