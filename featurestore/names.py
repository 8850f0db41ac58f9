"""Names and versions: the labels that point at artifacts' ids."""

import re
from dataclasses import asdict, dataclass, field

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Kind
from phistore.featurestore.files import digest, read_json, write_json
from phistore.featurestore.places import Place, sync_folder

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}"
_VERSIONED = rf"({_NAME})(?:@([0-9]{{1,9}}))?"
_REF = re.compile(rf"{_VERSIONED}(?::{_VERSIONED})?")


def check_name(name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise PhistoreError(
            f"{name!r} cannot be a name. Use up to 80 letters, digits, '_', '.' and '-', with a letter or digit first."
        )


def split(ref: str) -> tuple[str, tuple[int | None, ...]]:
    """`pong:fourier@2` -> (`pong:fourier`, (None, 2))."""
    match = _REF.fullmatch(ref)
    if not match:
        raise PhistoreError(f"{ref!r} is not a name. Names look like pong, fourier@2 and pong:fourier.")
    pieces = [(name, version) for name, version in (match.group(1, 2), match.group(3, 4)) if name]
    return ":".join(name for name, _ in pieces), tuple(int(version) if version else None for _, version in pieces)


def derived_name(table: str, kind: Kind) -> str:
    """The name under which a table's widths or bank is kept: `pong:fourier` -> `pong.fourier.widths`."""
    name = split(table)[0]
    return f"{name.replace(':', '.') if len(name) <= 70 else digest(name)}.{kind}"


@dataclass
class Version:
    ref: str
    id: str
    parents: dict[str, str]
    """The refs that it was made from, by kind."""
    created: str
    keys: list[str] = field(default_factory=list)
    """The jobs that are known to give this id, so that running one again does nothing."""

    def matches(self, numbers: tuple[int | None, ...]) -> bool:
        return all(wanted in (None, own) for wanted, own in zip(numbers, split(self.ref)[1], strict=True))


@dataclass
class Label:
    """Everything that one name has stood for."""

    name: str
    kind: Kind
    origin: str
    """What every version must be made from: the parent's name, or a dataset's environment."""
    issued: int = 0
    """The highest version number given out. Numbers of deleted versions are not used again."""
    versions: list[Version] = field(default_factory=list)
    """The last one is what the bare name means: the one that was most recently made or asked for."""


class Labels:
    """The `names` folder. Reading needs no lock; writers hold the store's."""

    def __init__(self, root: Place) -> None:
        self._folder = root / "names"

    def _path(self, name: str) -> Place:
        return self._folder / f"{name.replace(':', '+')}.json"

    def names(self) -> list[str]:
        return sorted(path.stem.replace("+", ":") for path in self._folder.glob("[!.]*.json"))

    def get(self, name: str) -> Label | None:
        try:
            value = read_json(self._path(name))
        except FileNotFoundError:
            return None
        return Label(**{**value, "versions": [Version(**version) for version in value["versions"]]})

    def all(self) -> list[Label]:
        return [label for name in self.names() if (label := self.get(name))]

    def put(self, label: Label) -> None:
        self._folder.mkdir(exist_ok=True)
        if label.versions:
            write_json(self._path(label.name), asdict(label))
        else:
            self.remove(label.name)
        sync_folder(self._folder)

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)
