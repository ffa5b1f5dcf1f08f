"""The log of a long-running tool: one line for each event, on standard error."""

import logging
import time


class _OneLine(logging.Formatter):
    """Escapes control characters, so that text from a reply cannot forge a line or control the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        text = record.getMessage().encode("unicode_escape").decode()
        return f"{when} carnet {record.levelname.lower()}: {text}"


def start_logging(*, quiet: bool = False) -> None:
    """Sets up the logger named `carnet`, which every module uses. `quiet` keeps only warnings and errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    log = logging.getLogger("carnet")
    log.handlers = [handler]
    log.setLevel(logging.WARNING if quiet else logging.INFO)
