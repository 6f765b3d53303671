"""Failures that users see as one sentence, never as a traceback."""


class SaliencyError(Exception):
    """The run cannot go on. Exit status 1."""


class UsageError(SaliencyError):
    """Wrong usage or unusable input, found before any work. Exit status 2."""


class PictureError(SaliencyError):
    """One photo, mask or map is bad. It is recorded and the others go on. Exit status 3."""
