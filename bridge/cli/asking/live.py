"""Showing an answer while it is being written."""

import sys

import click

from ...client import Client, Outcome, Update
from ..terminal import printable
from ..text import tell

stream_option = click.option(
    "--stream",
    is_flag=True,
    help="Show the answer on standard error as it is written. At a terminal it is shown anyway.",
)


def _for_screen(text: str) -> str:
    """A carriage return at the end is held back, since a line feed may follow it."""
    return printable(text.replace("\r\n", "\n").removesuffix("\r"))


class LiveText:
    """Watches one ask, and prints its text as it comes. Nothing goes to a standard output that is a pipe."""

    def __init__(self, *, on_stdout: bool) -> None:
        self.on_stdout = on_stdout
        self._cursor: str | None = None
        self._text = ""
        self._printed = ""
        self._is_mid_line = False

    async def wait(self, client: Client, request_id: str, seconds: float | None) -> Outcome:
        """Wait for the next change, print what is new, and return how the ask stands."""
        result = await client.perform(
            "watch_ask", {"request_id": request_id, "cursor": self._cursor, "wait_seconds": seconds}
        )
        update = Update.model_validate(result)
        self._cursor = update.cursor or self._cursor
        self._text = ("" if update.replace else self._text) + update.text
        # After a reconnect the same text comes again, and need not be printed again.
        if not self._printed.startswith(shown := _for_screen(self._text)):
            self._show(shown, "(starting again)")
        return Outcome.model_validate(
            {k: v for k, v in result.items() if k not in ("text", "replace", "cursor")}
        )

    def complete(self, answer: str) -> None:
        """Make the screen end with the stored answer."""
        self._show(_for_screen(answer), "(the answer:)")
        self.end_line()

    def end_line(self) -> None:
        if self._is_mid_line:
            self._print("\n")

    def _show(self, text: str, if_different: str) -> None:
        if not text.startswith(self._printed):
            self.end_line()
            tell(if_different)
            self._printed = ""
        self._print(text[len(self._printed) :])
        self._printed = text

    def _print(self, text: str) -> None:
        if text:
            click.echo(text, nl=False, file=sys.stdout if self.on_stdout else sys.stderr)
            self._is_mid_line = not text.endswith("\n")
