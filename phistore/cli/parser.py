"""The command line, derived from the public functions' signatures and docstrings."""

import argparse
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

import phistore
from phistore.errors import PhistoreError

COMMANDS = (
    *("demo", "convert", "train", "materialize", "bc", "lcb", "evaluate", "diagnose", "compare", "report"),
    *("reproduce", "list", "show", "verify", "delete", "select", "export", "neighbours", "gif"),
)
_NOT_FLAGS = {("evaluate", "encoder"), ("evaluate", "make_env")}
_MANY = {("convert", "source"), ("compare", "games")}
_STORE_HELP = "The store: a folder, or an s3:// or gs:// URL. By default $PHISTORE_HOME, else ./phistore-data."


class UsageError(PhistoreError):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def parse(arguments: list[str]) -> tuple[str, dict[str, Any], bool]:
    """The command, its function's arguments, and whether --json was given."""
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser()
    values = vars(parser.parse_args(arguments[:split] or ["--help"]))
    command, as_json = values.pop("command"), values.pop("json")
    if beam_args := arguments[split + 1 :]:
        if "beam_args" not in inspect.signature(getattr(phistore, command)).parameters:
            parser.error(f"{command} is not a Beam job, so it takes nothing after --")
        values["beam_args"] = beam_args
    return command, values, as_json


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"phistore {version('phistore')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="phistore", description=phistore.__doc__, allow_abbrev=False)
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        _add_command(commands, name, getattr(phistore, name))
    return parser


def _add_command(commands: Any, name: str, function: Callable[..., Any]) -> None:
    description, _, listed = (inspect.getdoc(function) or "").partition("\n\nArgs:\n")
    pieces = re.split(r"^    (\w+): ", listed, flags=re.MULTILINE)[1:]
    helps = {**dict(zip(pieces[::2], pieces[1::2], strict=True)), "store": _STORE_HELP}
    headline = description.partition("\n")[0].replace("%", "%%")
    parser = commands.add_parser(name, help=headline, description=description, allow_abbrev=False)
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "beam_args":
            parser.epilog = "Beam's own flags go last, after --."
        elif (name, parameter.name) not in _NOT_FLAGS:
            text = re.sub(r" ?From Python, [^.]*\.", "", " ".join(helps.get(parameter.name, "").split()))
            _add_parameter(parser, parameter, text.replace("%", "%%"), many=(name, parameter.name) in _MANY)
    parser.add_argument("--json", action="store_true", help="Print one JSON value.")


def _add_parameter(parser: argparse.ArgumentParser, parameter: inspect.Parameter, text: str, many: bool) -> None:
    """An annotation's first member gives the type. Those written as strings stand for names and paths."""
    kind, default = parameter.annotation, parameter.default
    if get_origin(kind) not in (None, Literal, Sequence):
        kind = get_args(kind)[0]
    options: dict[str, Any] = {"help": text}
    if kind is bool:
        options["action"] = "store_true" if default is False else argparse.BooleanOptionalAction
    elif get_origin(kind) is Literal:
        options["choices"] = get_args(kind)
    elif get_origin(kind) is Sequence:
        options |= {"type": get_args(kind)[0], "nargs": "+", "metavar": "N" if get_args(kind)[0] is int else "NAME"}
    elif kind in (int, float):
        options |= {"type": kind, "metavar": "N" if kind is int else "X"}
    required = default is inspect.Parameter.empty
    if not required and default is not None and kind is not bool:
        options["help"] += f" [{' '.join(map(str, default)) if isinstance(default, tuple) else default}]"
    if parameter.kind is inspect.Parameter.KEYWORD_ONLY:
        flag = f"--{parameter.name.replace('_', '-')}"
        parser.add_argument(flag, required=required, default=None if required else default, **options)
    else:
        options |= {"metavar": parameter.name.upper(), "nargs": "+" if many else None if required else "?"}
        parser.add_argument(parameter.name, default=None if required else default, **options)
