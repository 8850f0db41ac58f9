"""One stored thing: a folder of files and the manifest that lists them."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from phistore.errors import DamagedError
from phistore.featurestore.files import crc32c, measure, read_arrays, read_json
from phistore.spec import Array, Json, Spec

Kind: TypeAlias = Literal["dataset", "encoder", "table", "policy", "selection"]
FOLDERS: dict[Kind, str] = {
    "dataset": "datasets",
    "encoder": "encoders",
    "table": "tables",
    "policy": "policies",
    "selection": "selections",
}
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Artifact:
    ref: str
    """The name with its version, such as `fourier@2`."""
    folder: Path
    kind: Kind
    id: str
    parents: dict[Kind, str]
    config: Json = field(repr=False)
    details: Json = field(repr=False)
    layout: Json = field(repr=False)
    files: dict[str, Json] = field(repr=False)

    @classmethod
    def open(cls, root: Path, kind: Kind, id: str, ref: str) -> "Artifact":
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
    def root(self) -> Path:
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

    def path(self, name: str) -> Path:
        """The path of a file that is there and has its listed size."""
        path, expected = self.folder / name, self.files[name]["size"]
        try:
            size = path.stat().st_size
        except FileNotFoundError:
            raise DamagedError.of(path, "it is missing") from None
        if size != expected:
            raise DamagedError.of(path, f"it has {size:,} bytes, not {expected:,}")
        return path

    def check(self, name: str, advance: Callable[[int], object] = int) -> None:
        if measure(self.path(name), advance) != self.files[name]:
            raise DamagedError.of(self.folder / name, "its checksum does not match")

    def arrays(self, name: str) -> dict[str, Array]:
        """The checked contents of an .npz file."""
        data = self.path(name).read_bytes()
        if crc32c(data) != self.files[name]["crc32c"]:
            raise DamagedError.of(self.folder / name, "its checksum does not match")
        return read_arrays(io.BytesIO(data))
