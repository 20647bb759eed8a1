"""The callback interface for progress reports. The library itself never prints."""


class Progress:
    """Receives log messages and progress updates, and discards them.

    Subclass it, override either method, and pass an instance as `progress`.
    """

    def note(self, message: str) -> None:
        """Log `message`, such as a warning or the summary of a stage."""

    def advance(self, done: float | None, status: str) -> None:
        """Report the completed fraction `done` of the current stage, described by `status`.

        `done` is between 0 and 1, or None if the total is unknown.
        """
