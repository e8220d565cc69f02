"""Logging for events that come by the thousand."""

import logging
import math
import time

logger = logging.getLogger("bridge")

_SECONDS = 10
_INFO_RECORD = vars(logging.LogRecord(logger.name, logging.INFO, __file__, 0, "", (), None))


def log_routine(line: str) -> None:
    """Like `logger.info`, for a line that every ask writes.

    It fills in only the text and the time. The caller, thread and process took longer than all the rest.
    """
    if logging.getLogRecordFactory() is not logging.LogRecord:  # a host program's format may need its fields
        logger.info(line, stacklevel=2)
    elif logger.isEnabledFor(logging.INFO):
        record, now = logging.LogRecord.__new__(logging.LogRecord), time.time()
        record.__dict__ = {**_INFO_RECORD, "msg": line, "created": now, "msecs": now % 1 * 1000}
        record.relativeCreated += (now - _INFO_RECORD["created"]) * 1000
        logger.handle(record)


class ThrottledLog:
    """For events that someone else can cause at will. Writes at most `burst` lines in ten seconds.

    The next line says how many were left out.
    """

    def __init__(self, level: int, burst: int = 1) -> None:
        self._level = level
        self._burst = burst
        self._period_began = -math.inf
        self._written = 0
        self._left_out = 0

    def __call__(self, message: str, *args: object) -> None:
        if (now := time.monotonic()) - self._period_began >= _SECONDS:
            self._period_began, self._written = now, 0
        if self._written >= self._burst:
            self._left_out += 1
            return
        more = f" (and {self._left_out} more since the last such line)" if self._left_out else ""
        logger.log(self._level, message + more, *args)
        self._written, self._left_out = self._written + 1, 0
