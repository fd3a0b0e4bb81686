"""Runs the `raydali` command in this process."""

import json
from typing import NamedTuple

import pytest

from raydali.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def command(capsys, monkeypatch):
    """Takes the command's arguments, and returns its exit status and what it printed."""
    monkeypatch.setenv("RAY_ADDRESS", "")  # Restored afterwards, since --address sets it.
    monkeypatch.delenv("RAY_ADDRESS")
    monkeypatch.syspath_prepend("")  # Likewise for sys.path, which a pipeline's file joins.

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run
