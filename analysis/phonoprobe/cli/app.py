"""The entry point of the `phonoprobe` command."""

import io
import logging
import os
import sys

import typer

from phonoprobe.cli import commands
from phonoprobe.errors import exit_on_user_error
from phonoprobe.execution.executors import reduce_garbage_collection

app = typer.Typer(
    help="Probe speech encoders layer by layer, and diagnose disparities between speaker groups.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("inspect")(commands.inspect_corpus)
app.command("audit")(commands.audit_encoders)
app.command("embed")(commands.embed_phones)
app.command("compare")(commands.compare_peaks)
app.command("verify")(commands.verify_tables)


def main() -> None:
    """Run the command line, with the library's INFO messages on stderr."""
    reduce_garbage_collection()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for IPA or a group name on an ASCII terminal
    logger, handler = logging.getLogger("phonoprobe"), logging.StreamHandler()
    logged_warnings: set[str] = set()

    def filter_repeated_warnings(record: logging.LogRecord) -> bool:
        """Pass each warning once, although an audit lists its corpus several times."""
        is_new = record.getMessage() not in logged_warnings
        if record.levelno >= logging.WARNING:
            logged_warnings.add(record.getMessage())
        return is_new

    handler.addFilter(filter_repeated_warnings)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with exit_on_user_error():
            app()
    finally:
        logger.removeHandler(handler)
