"""What all commands share: help, exit statuses and plain text."""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydali.printable import plain, plain_lines
from support.images import encode, picture

AWKWARD = "é \x1b[31m\x07\n[bold]{0}%s\u202e"
ESCAPED = r"é \x1b[31m\x07\n[bold]{0}%s\u202e"


@pytest.mark.parametrize("name", ["doctor", "scan", "preview", "bench"])
def test_help(command, name):
    assert name in command("--help").out
    status, out, _ = command(name, "--help")
    assert status == 0
    assert "--json" in out


@pytest.mark.parametrize(
    "arguments",
    [[], ["frobnicate"], ["scan"], ["preview", ".", "-n", "0"], ["bench", ".", "--seconds", "nan"]],
)
def test_wrong_usage_exits_with_2(command, arguments):
    status, out, err = command(*arguments)
    assert (status, out) == (2, "")
    assert "usage: raydali" in err


@pytest.mark.parametrize("name", ["scan", "preview", "bench"])
def test_a_missing_path_is_one_line(command, tmp_path, name):
    status, out, err = command(name, tmp_path / "absent", "--json")
    assert (status, out) == (1, "")
    assert "absent" in err
    assert len(err.splitlines()) == 1


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_printable_and_printable_text_stays(text):
    assert plain(text).isprintable()
    assert plain(text) == text or not text.isprintable()


def test_a_message_keeps_its_indents():
    assert plain_lines("It died.\n\tfile: a\tb") == "It died.\n  file: a\\tb"


def test_names_and_labels_stay_text(command, tmp_path):
    root = tmp_path / "data"
    for folder in (AWKWARD, f".{AWKWARD}"):  # The hidden one is named in a warning.
        (root / folder).mkdir(parents=True)
    (root / AWKWARD / "good.jpg").write_bytes(encode(picture(20, 20)))
    bad = root / AWKWARD / os.fsdecode(b"\xff\x1b]0;title\x07.jpg")
    bad.write_bytes(b"\x1b[2J")

    outcomes = [command("scan", root), command("preview", root, "-o", tmp_path / "sheet.png")]
    assert [outcome.status for outcome in outcomes] == [1, 1]
    for printed in (outcomes[0].out, outcomes[1].err):
        assert rf"{ESCAPED}/\udcff\x1b]0;title\x07.jpg" in printed
    outcomes.append(command("scan", root, "--json"))
    assert outcomes[-1].json["bad"][0]["name"] == str(bad)
    bad.unlink()
    outcomes += [command("preview", root, "-o", tmp_path / f"{AWKWARD}.png"), command("scan", root, AWKWARD)]
    assert [outcome.status for outcome in outcomes[-2:]] == [0, 2]
    assert all((out + err).replace("\n", "").isprintable() for _, out, err in outcomes)


def test_a_terminal_gets_a_progress_bar_and_an_ascii_pipe_gets_the_report(image_folder, tmp_path):
    (tmp_path / "é").symlink_to(image_folder)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    done = subprocess.run(
        [sys.executable, "-m", "raydali", "scan", tmp_path / "é"],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env={**os.environ, "PYTHONIOENCODING": "ascii", "RAY_ADDRESS": ""},
        text=True,
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        shown = terminal.read(4096)
    assert done.returncode == 0
    assert b"0/24" in shown
    assert r"\xe9" in done.stdout
