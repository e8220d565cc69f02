"""Why an install stopped."""


class InstallError(Exception):
    """The message names the cause, and what to do about it."""
