"""Recognising a command line that was written for C Darknet, which `darknet/commands.py` then runs."""

from pathlib import Path

import click

from darknetpy.cli.options import WEIGHTS_SUFFIXES
from darknetpy.system import command_line

DARKNET_ONLY = ("detector", "classifier", "partial")
AS_OPTIONS = {"help": "--help", "version": "--version"}  # These are commands in hank-ai's Darknet.


def with_command_first(args: list[str]) -> list[str]:
    """Darknet takes its flags before the command too."""
    if not (args and args[0].startswith("-")):
        return [*(AS_OPTIONS.get(word, word) for word in args[:1]), *args[1:]]
    at = next((at for at, word in enumerate(args) if word in (*DARKNET_ONLY, "detect")), 0)
    return args if args[0] in ("-h", *AS_OPTIONS.values()) else [args[at], *args[:at], *args[at + 1 :]]


def is_darknet_call(program: str, args: list[str]) -> bool:
    """`detect` is in both programs. It is Darknet's if the program's name, a flag or the lack of an image says so."""
    command, *rest = args
    if command != "detect":
        return command in DARKNET_ONLY
    if any(word.startswith("--") or word == "-h" for word in rest):
        return False
    has_flag = any(word.startswith("-") and word != "-" for word in rest)
    lacks_image = len(rest) == 2 and rest[0].lower().endswith(".cfg") and rest[1].lower().endswith(WEIGHTS_SUFFIXES)
    return has_flag or lacks_image or Path(program).stem.lower() == "darknet"


def check_argument_order(args: list[str]) -> None:
    """Show the right command to someone who gives one of ours a .data file and then a cfg, as Darknet wants them."""
    if len(args) < 3 or args[0] not in ("train", "test", "detect"):
        return
    command, data, cfg, *rest = args
    if data.lower().endswith(".data") and cfg.lower().endswith(".cfg"):
        weights = [word for word in rest[:1] if not word.startswith("-")]
        if command == "train":
            ours = ["train", cfg, data, *(["--weights", *weights] if weights else [])]
        elif images := [word for word in rest[1:2] if weights and not word.startswith("-")]:
            ours = ["detect", cfg, *weights, *images]
        else:
            ours = ["test", cfg, *(weights or ["WEIGHTS"]), data]
        theirs = ["detector", "train" if command == "train" else "test", data, cfg, *rest]
        lines = [command_line(*words) for words in (ours, theirs)]
        raise click.UsageError("The cfg comes first:\n  {}\nOr keep Darknet's order and flags:\n  {}".format(*lines))
