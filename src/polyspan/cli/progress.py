"""Progress reports on stderr: a progress bar on a terminal, and periodic log lines elsewhere."""

import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from polyspan.core.progress import Progress
from polyspan.rendering.terminal import escape_control_characters

if TYPE_CHECKING:
    from rich.live import Live

_TERMINAL_INTERVAL_SECONDS, _LOG_INTERVAL_SECONDS = 0.2, 30
_BAR_COLUMN_COUNT = 20


class StderrProgress(Progress):
    """Writes log messages to stderr, and also progress updates if `show_status` is true.

    As a context manager, it erases the progress bar on exit.
    """

    def __init__(self, *, show_status: bool = True) -> None:
        self._show_status = show_status
        self._is_terminal = sys.stderr.isatty()
        # The time and the completed fraction at the first update: a resumed run starts above 0.
        self._stage_start: tuple[float, float] | None = None
        self._fraction = 0.0
        self._last_output_time = time.monotonic()
        self._display: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        """Erase the progress bar."""
        self._erase_bar()

    def note(self, message: str) -> None:
        """Print `message` as plain text, with its control characters replaced."""
        self._erase_bar()
        print(escape_control_characters(message), file=sys.stderr, flush=True)

    def advance(self, done: float | None, status: str) -> None:
        """Show the completed fraction `done`, `status` and the remaining time, rate-limited."""
        now = time.monotonic()
        if self._stage_start is None or (done or 0) < self._fraction:  # a new stage restarts at 0
            self._stage_start = (now, done or 0)
        self._fraction = done or 0
        interval = _TERMINAL_INTERVAL_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
        if not self._show_status or now - self._last_output_time < interval:
            return
        self._last_output_time = now
        start_time, start_fraction = self._stage_start
        line = status
        if done is not None and done > start_fraction:
            remaining_seconds = round((now - start_time) * (1 - done) / (done - start_fraction))
            line = f"{done:4.0%}  {status}, {timedelta(seconds=remaining_seconds)} left"
        if self._is_terminal:
            self._draw_bar(done, line)
        else:
            self.note(line)

    def _draw_bar(self, fraction: float | None, line: str) -> None:
        """Redraw the bar at `fraction`, followed by `line` truncated to the terminal's width."""
        # Imported at the first update, which a short command never reaches.
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        row = Table.grid(padding=(0, 1))
        text = Text(escape_control_characters(line), no_wrap=True, overflow="ellipsis")
        if fraction is None:
            row.add_row(text)
        else:
            row.add_row(ProgressBar(1, fraction, _BAR_COLUMN_COUNT), text)
        if self._display is None:
            self._display = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._display.start()
            self._display.console.show_cursor()  # a killed process could not restore it
        self._display.update(row, refresh=True)

    def _erase_bar(self) -> None:
        """Remove the progress bar from the terminal, if it is shown."""
        if self._display is not None:
            self._display.stop()
            self._display = None
