"""A folder or a bucket of named artifacts, and how a name finds one."""

import os
from typing import TYPE_CHECKING, TypeAlias

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact, Kind
from phistore.featurestore.names import Label, Labels, Version, split
from phistore.featurestore.places import Place, PlaceLike, locate
from phistore.progress import note

if TYPE_CHECKING:
    from phistore.featurestore.dataset import Dataset
    from phistore.featurestore.table import Table

StoreLike: TypeAlias = "Store | PlaceLike | None"


class Store:
    """Opens `path`, a folder or a URL, else $PHISTORE_HOME, else ./phistore-data. Reading never writes to it."""

    def __init__(self, path: StoreLike = None) -> None:
        given = path.root if isinstance(path, Store) else path
        self.root: Place = locate(given or os.environ.get("PHISTORE_HOME") or "phistore-data")
        if self.root.is_file():
            raise PhistoreError(f"{self.root} is a file; a store is a folder.")
        self.labels = Labels(self.root)

    def __repr__(self) -> str:
        return f"Store({str(self.root)!r})"

    def dataset(self, name: str) -> "Dataset":
        from phistore.featurestore.dataset import Dataset

        return Dataset(self.artifact(name, "dataset"))

    def features(self, name: str) -> "Table":
        from phistore.featurestore.table import Table

        return Table(self.artifact(name, "table"))

    def artifact(self, ref: str, kind: Kind | None = None) -> Artifact:
        label, version = self.find(ref)
        if kind not in (None, label.kind):
            hint = " Tables are named DATASET:ENCODER." if kind == "table" else ""
            raise PhistoreError(f"{ref} is of kind {label.kind}, and kind {kind} is needed here.{hint}")
        return Artifact.open(self.root, label.kind, version.id, version.ref)

    def find(self, ref: str) -> tuple[Label, Version]:
        name, numbers = split(ref)
        label = self.labels.get(name)
        if label is None:
            raise PhistoreError(f"{self.root} has no {name}. {self._remedy(name)}")
        found = [version for version in label.versions if version.matches(numbers)]
        if not found:
            raise PhistoreError(f"{self.root} has no {ref}. It has {', '.join(v.ref for v in label.versions)}.")
        if label.kind != "table":
            return label, found[-1]
        wanted = ":".join(self.find(parent)[1].ref for parent in ref.split(":"))
        version = next((version for version in found if version.ref == wanted), found[-1])
        if version.ref != wanted:
            note(f"{wanted} is not materialized yet, so {ref} still means {version.ref}.")
        return label, version

    def children(self, ref: str) -> list[str]:
        """The refs that were made from a versioned ref."""
        return [v.ref for label in self.labels.all() for v in label.versions if ref in v.parents.values()]

    def _remedy(self, name: str) -> str:
        names = self.labels.names()
        dataset, _, encoder = name.partition(":")
        if dataset in names and encoder in names:
            return f"Make it with: phistore materialize {dataset} --encoder {encoder}"
        return f"It has {', '.join(names[:20])}." if names else "It is empty; is --store or PHISTORE_HOME right?"
