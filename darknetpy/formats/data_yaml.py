"""The data.yaml of Ultralytics and Roboflow: where each split lies, and the class names."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.datafile import Entry
from darknetpy.formats.files import read_text
from darknetpy.formats.labels.ground_truth import class_name

LIMIT_MB = 1
_SPLITS = {"train": "train", "val": "valid", "valid": "valid", "validation": "valid", "test": "test"}
_NOTHING = ("", "~", "null")


@dataclass(frozen=True)
class DataYaml:
    root: Entry | None
    splits: dict[str, list[Entry]]  # folders of images, or lists of them
    names: tuple[str, ...]
    classes: int | None
    keypoints: bool  # true for a pose dataset


def read_data_yaml(path: Path) -> DataYaml | None:
    """Read a data.yaml, or return None for other YAML. Values stay text, so a class may be named `no` or `007`."""
    settings = _settings(path)
    paths = {_SPLITS[key] for key, node in settings.items() if key in _SPLITS and isinstance(node, yaml.ScalarNode)}
    if not (settings.keys() & {"names", "nc"} or paths >= {"train", "valid"}):
        return None
    splits = {
        _SPLITS[key]: entries for key, node in settings.items() if key in _SPLITS and (entries := _paths(path, node))
    }
    root = next(iter(_paths(path, settings["path"])), None) if "path" in settings else None
    names = _names(path, settings["names"]) if "names" in settings else ()
    classes = _count(path, settings["nc"], names) if "nc" in settings else None
    return DataYaml(root, splits, names, classes, "kpt_shape" in settings)


def _settings(path: Path) -> dict[str, yaml.Node]:
    try:
        # Composing makes only nodes, so no tag can build an object and no alias is expanded.
        root = yaml.compose(read_text(path, "YAML", LIMIT_MB), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise DarknetError(f"bad YAML: {error.problem}; correct it", Location(path, line)) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise DarknetError("the YAML holds a control character or a bad escape; remove it", path) from None
    except RecursionError:
        raise DarknetError("the YAML is nested too deeply; a data.yaml needs two levels", path) from None
    settings: dict[str, yaml.Node] = {}
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if (name := _text(path, key).lower()) in settings:
            raise _error(path, key, f"{quote(name)} is given twice; remove one")
        settings[name] = value
    return settings


def _paths(path: Path, node: yaml.Node) -> list[Entry]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return [Entry(text, item.start_mark.line + 1) for item in items if (text := _text(path, item)) not in _NOTHING]


def _names(path: Path, node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.MappingNode):
        numbered = {_text(path, key): value for key, value in node.value}
        if missing := [number for number in range(len(node.value)) if str(number) not in numbered]:
            raise _error(path, node, f"names has no class {missing[0]}; number the classes from 0, each once")
        items = [numbered[str(number)] for number in range(len(numbered))]
    elif isinstance(node, yaml.SequenceNode):
        items = node.value
    else:
        raise _error(path, node, "names must be a list, such as [cat, dog], or lines such as `0: cat`")
    names = tuple(class_name(_text(path, item)) for item in items)
    if "" in names:
        raise _error(path, items[names.index("")], f"class {names.index('')} has no name; give it one")
    return names


def _count(path: Path, node: yaml.Node, names: tuple[str, ...]) -> int:
    text = _text(path, node)
    if not (text.isdecimal() and len(text) <= 6 and int(text)):
        raise _error(path, node, f"nc must be a whole number from 1 to 999999, not {quote(text)}")
    if names and len(names) != int(text):
        raise _error(path, node, f"nc is {text}, but names lists {len(names)} class(es); correct either")
    return int(text)


def _text(path: Path, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _error(path, node, "expected one value here, not a list or a mapping; put it in quotes if it is one")
    return str(node.value).strip()


def _error(path: Path, node: yaml.Node, message: str) -> DarknetError:
    return DarknetError(message, Location(path, node.start_mark.line + 1))
