"""Failures that users see as one sentence, never as a traceback."""


class SaliencyError(Exception):
    """The run cannot go on. Exit status 1."""


class UsageError(SaliencyError):
    """Wrong usage or unusable input, found before any work. Exit status 2."""


class PictureError(SaliencyError):
    """One photo, mask or map is bad. It is recorded and the others go on. Exit status 3."""


class StorageError(SaliencyError):
    """A disk or a server failed. It says nothing about the file's content."""


class MissingFile(StorageError):
    """The storage answered, and has no such file."""


class Forbidden(StorageError):
    """The storage answered, and refused."""


class DeviceLost(Exception):
    """The GPU failed, and this process may not be able to use it again.

    It is no SaliencyError, because the run goes on: the work is done again in a fresh process.
    """
