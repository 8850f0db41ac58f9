"""One stored thing: a folder of files and the manifest that lists them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias, TypeVar

from phistore.errors import DamagedError
from phistore.featurestore.cache import cache_limit, with_copy
from phistore.featurestore.files import crc32c, measure, read_arrays, read_json
from phistore.featurestore.places import Place
from phistore.spec import Array, Json, Spec

Kind: TypeAlias = Literal["dataset", "encoder", "table", "policy", "selection", "widths", "bank"]
FOLDERS: dict[Kind, str] = {
    "dataset": "datasets",
    "encoder": "encoders",
    "table": "tables",
    "policy": "policies",
    "selection": "selections",
    "widths": "widths",
    "bank": "banks",
}
REMADE: tuple[Kind, ...] = ("widths", "bank")
"""What `lcb` keeps to save time. Nothing depends on these, and they are deleted with their table."""
MANIFEST = "manifest.json"
_T = TypeVar("_T")


def is_published(folder: Place) -> bool:
    """On a disk an artifact's folder arrives whole. In a bucket its manifest arrives last."""
    return (folder if isinstance(folder, Path) else folder / MANIFEST).exists()


@dataclass(frozen=True)
class Artifact:
    ref: str
    """The name with its version, such as `fourier@2`."""
    folder: Place
    kind: Kind
    id: str
    parents: dict[Kind, str]
    config: Json = field(repr=False)
    details: Json = field(repr=False)
    layout: Json = field(repr=False)
    files: dict[str, Json] = field(repr=False)

    @classmethod
    def open(cls, root: Place, kind: Kind, id: str, ref: str) -> "Artifact":
        folder = root / FOLDERS[kind] / id
        try:
            artifact = cls(ref, folder, **read_json(folder / MANIFEST))
        except FileNotFoundError:
            raise DamagedError.of(folder / MANIFEST, "it is missing") from None
        if (artifact.kind, artifact.id) != (kind, id):
            raise DamagedError.of(folder / MANIFEST, "it belongs to another artifact")
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in artifact.files):
            raise DamagedError.of(folder / MANIFEST, "it lists a file outside its folder")
        return artifact

    @property
    def root(self) -> Place:
        return self.folder.parent.parent

    @property
    def spec(self) -> Spec:
        return Spec.from_json(self.details["spec"])

    @property
    def size(self) -> int:
        return sum(entry["size"] for entry in self.files.values())

    def parent(self, kind: Kind) -> "Artifact":
        return Artifact.open(self.root, kind, self.parents[kind], f"the {kind} of {self.ref}")

    def manifest(self) -> Json:
        return {key: getattr(self, key) for key in ("kind", "id", "parents", "config", "details", "layout", "files")}

    def path(self, name: str) -> Place:
        """The path of a file that is there and has its listed size."""
        path, expected = self.folder / name, self.files[name]["size"]
        try:
            size = path.stat().st_size
        except FileNotFoundError:
            raise DamagedError.of(path, "it is missing") from None
        if size != expected:
            raise DamagedError.of(path, f"it has {size:,} bytes, not {expected:,}")
        return path

    def locally(self, name: str, opener: Callable[[Path], _T]) -> _T:
        """Open a file from a disk: a bucket's files come through the cache."""
        if isinstance(self.folder, Path):
            self.path(name)
            return opener(self.folder / name)
        return with_copy(self.folder / name, self.files[name], opener)

    @cached_property
    def stays_local(self) -> bool:
        """Whether all its files can be on a local disk at once."""
        return isinstance(self.folder, Path) or self.size <= cache_limit() // 2

    def reading(self, name: str) -> BinaryIO:
        """For a few records that carry their own checksums."""
        if not isinstance(self.folder, Path) and self.stays_local:
            return self.locally(name, lambda path: path.open("rb"))
        return (self.folder / name).open("rb", -1 if isinstance(self.folder, Path) else 1 << 16)

    def check(self, name: str, advance: Callable[[int], object] = int) -> None:
        if measure(self.path(name), advance) != self.files[name]:
            raise DamagedError.of(self.folder / name, "its checksum does not match")

    def arrays(self, name: str) -> dict[str, Array]:
        """The checked contents of an .npz file."""
        data = self.locally(name, Path.read_bytes)
        if crc32c(data) != self.files[name]["crc32c"]:
            raise DamagedError.of(self.folder / name, "its checksum does not match")
        return read_arrays(data)
