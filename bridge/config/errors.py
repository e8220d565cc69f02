"""What can be wrong with a configuration."""

Entry = tuple[str | int, ...]


class ConfigError(Exception):
    """The file cannot be used. The text is the whole message for the operator, and holds no token."""


class BadEntry(ValueError):
    """A mistake at `entry`, a path from the section that raises it."""

    def __init__(self, entry: Entry, problem: str) -> None:
        super().__init__(f"{spell(entry)}: {problem}")
        self.entry = entry
        self.problem = problem


def spell(entry: Entry) -> str:
    """Return a path such as `agents[1].token`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in entry).removeprefix(".")
