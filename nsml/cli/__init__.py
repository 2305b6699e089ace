"""The `nsml` command. Results go to stdout, and progress and messages to stderr."""

import logging
import signal
import sys

import jax
import typer

from nsml.cli.detect import detect
from nsml.cli.evaluate import evaluate
from nsml.cli.export import export
from nsml.cli.generate import generate
from nsml.cli.mock import mock
from nsml.cli.reproduce import reproduce
from nsml.cli.solve import list_names, solve
from nsml.cli.train import train
from nsml.errors import InputError
from nsml.io.cache import cache_folder
from nsml.io.files import exit_without_partial_files

app = typer.Typer(
    help="Neutron stars from equations of state, and what observations say of their matter.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (solve, generate, mock, train, evaluate, detect, export):
    app.command()(command)
app.command("list")(list_names)
app.add_typer(reproduce, name="reproduce")


def main() -> None:
    logging.basicConfig(format="%(message)s")
    # A name that the terminal cannot show must not cost the result.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, exit_without_partial_files)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    try:
        app(prog_name="nsml")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
