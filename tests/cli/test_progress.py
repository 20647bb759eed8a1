import io
import re
import sys
from unittest.mock import Mock

import pytest

from polyspan.cli import progress as progress_module
from polyspan.cli.progress import StderrProgress

ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def report_progress(monkeypatch):
    """Return a function that sends two updates, 40 seconds apart, and returns the output."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")

    def report(stream, status, **options):
        times = iter([0, 0, 40])
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(progress_module, "time", Mock(monotonic=lambda: next(times)))
        with StderrProgress(**options) as progress:
            progress.advance(0.1, status)
            progress.advance(0.5, status)
            progress.note("[bold]done")
        return stream.getvalue()

    return report


def test_log_gets_plain_lines(report_progress):
    assert report_progress(io.StringIO(), "epoch 1") == " 50%  epoch 1, 0:00:50 left\n[bold]done\n"


def test_terminal_gets_a_bar_with_literal_text_that_is_erased(report_progress):
    output = report_progress(FakeTerminal(), "[/red]:smile:\x1b[2J")
    assert "━" in output and " 50%  [/red]:smile:\ufffd[2J, 0:00:50 left" in output
    assert output.endswith("\x1b[2K[bold]done\n")
    assert output.rindex("\x1b[?25l") < output.index("\x1b[?25h") < output.index("50%")  # cursor


def test_long_status_is_truncated_to_the_terminal_width(report_progress):
    output = ESCAPE_SEQUENCE.sub("", report_progress(FakeTerminal(), "word " * 50))
    assert "50%  word" in output and max(map(len, output.splitlines())) <= 80


def test_status_can_be_disabled(report_progress):
    assert report_progress(FakeTerminal(), "epoch 1", show_status=False) == "[bold]done\n"
