import logging
import sys

import pytest

from nsml.cli import main


@pytest.fixture
def nsml_command(monkeypatch, capsys, caplog, tmp_path):
    """Run `nsml ARGUMENTS` in an empty folder. Gives the exit status, stdout and the messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NSML_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nsml", *map(str, arguments)])
        caplog.clear()
        with caplog.at_level(logging.WARNING), pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        return stop.value.code, output.out, output.err + caplog.text

    return run
