"""Has the real Azure CLI parse each line of standard input, and runs none of them."""

import contextlib
import io
import shlex
import sys

from azure.cli.core import get_default_cli
from knack.events import EVENT_INVOKER_POST_PARSE_ARGS


class Parsed(BaseException):
    """Stops the CLI between parsing a command and running it."""


def stop(*_args: object, **_kwargs: object) -> None:
    raise Parsed


def parses(line: str) -> bool:
    cli = get_default_cli()
    cli.register_event(EVENT_INVOKER_POST_PARSE_ARGS, stop)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            cli.invoke(shlex.split(line)[1:])
    except Parsed:
        return True
    except SystemExit as ended:
        # As after --help.
        return ended.code == 0
    return False


print("".join(line for line in sys.stdin if not parses(line)), end="")
