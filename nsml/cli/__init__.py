"""The `nsml` command. Results go to stdout, and progress and messages to stderr."""

import atexit
import gc
import importlib
import logging
import signal
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from nsml.errors import InputError

# Each command's place in this package, and its line in the help.
_COMMANDS = {
    "solve": ("solve.solve", "The maximum mass, stable branches and chosen stars of one EOS."),
    "list": ("solve.list_names", "The built-in EOS, and the families to generate."),
    "generate": ("generate.generate", "Solve a population of EOS, from a family or from files."),
    "consolidate": ("generate.consolidate", "Make a population of shards self-contained."),
    "export": ("export.export", "Write an EOS, its stars or a population for other programs."),
    "detect": ("detect.detect", "Whether measured stars hold hyperons or a phase transition."),
    "infer": ("infer.infer", "The posterior over the EOS of a family, from measured stars."),
    "mock": ("mock.mock", "Draw mock catalogs from each EOS of a population."),
    "train": ("train.train", "Train a classifier or an anomaly-detecting flow."),
    "evaluate": ("evaluate.evaluate", "Test a trained network on mock catalogs."),
    "forecast": ("forecast.forecast", "The chance that a survey gives a decisive verdict."),
    "reproduce": ("reproduce.reproduce", "Train and test the networks of a paper."),
}
_SETTINGS: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False}


class _Commands(TyperGroup):
    """Imports a command, and with it JAX, only to run it. The list of commands needs neither."""

    def __init__(self, **options: Any) -> None:
        listed = {name: TyperCommand(name, help=line) for name, (_, line) in _COMMANDS.items()}
        options["commands"] = listed
        super().__init__(**options)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, arguments = super().resolve_command(ctx, args)
        module, attribute = _COMMANDS[str(name)][0].split(".")
        command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        if not isinstance(command, typer.Typer):
            function, command = command, typer.Typer(**_SETTINGS)
            command.command(name)(function)
        return name, typer.main.get_command(command), arguments


app = typer.Typer(cls=_Commands, no_args_is_help=True, **_SETTINGS)


@app.callback()
def _prepare() -> None:
    """Neutron stars from equations of state, and what observations say of their matter."""
    import jax

    from nsml.io.cache import cache_folder
    from nsml.io.files import exit_without_partial_files

    signal.signal(signal.SIGTERM, exit_without_partial_files)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def main() -> None:
    # JAX makes millions of objects that live to the end, and collecting them only costs time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="%(message)s")
    # A name that the terminal cannot show must not cost the result.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="nsml")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
