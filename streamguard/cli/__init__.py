"""The `streamguard` command. Each command module adds its parsers in `register(subparsers)`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ..core.errors import StreamGuardError
from .terminal import printable

EXIT_ERROR = 2
# As a shell reports a death by SIGINT and by SIGPIPE.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

# Every one is imported at each start, so each keeps its heavy imports inside its `run`.
_COMMAND_MODULES = ("demo", "check", "policy", "serve", "review", "run", "evidence", "keys")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parser().parse_args(argv)
        status: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return EXIT_BROKEN_PIPE
    except StreamGuardError as error:
        return _fail(error.message)
    except OSError as error:
        return _fail(_describe(error))
    return status


def _describe(error: OSError) -> str:
    if error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return error.strerror or str(error)


def _fail(message: str) -> int:
    lines = "\n  ".join(printable(line) for line in message.split("\n"))
    print(f"streamguard: {lines}", file=sys.stderr)
    return EXIT_ERROR


def _discard_output() -> None:
    """Python flushes standard output at exit, and would report the broken pipe then."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Version(argparse.Action):
    """Reads the package's metadata only when asked, since that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"streamguard {version('llm-streamguard')}", flush=True)
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamguard",
        description="Hold a model's response, authorize it, then release it or stop the run.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMAND_MODULES:
        import_module(f"{__name__}.{name}").register(subparsers)
    return parser
