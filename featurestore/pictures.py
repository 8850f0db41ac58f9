"""GIFs of episodes, and states side by side."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from phistore.errors import PhistoreError
from phistore.featurestore.dataset import Dataset
from phistore.featurestore.files import writing
from phistore.featurestore.places import local_path
from phistore.spec import Array

_FRAME_MILLISECONDS = 70
"""About Atari's own pace, of 15 decisions a second."""
_PER_LINE = 9


def check_target(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """Refuse a file that could not be written, before the work that fills it."""
    target = local_path(path)
    if target.suffix not in suffixes:
        raise PhistoreError(f"{target} must end in {' or '.join(suffixes)}.")
    if not target.parent.is_dir():
        raise PhistoreError(f"{target} cannot be written: {target.parent} is not a folder.")
    return target


def _image(frame: Array) -> Image.Image:
    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,)):
        raise PhistoreError(
            f"Observations of {frame.dtype} {frame.shape} are not pictures; those are grey or RGB bytes."
        )
    image = Image.fromarray(frame[..., 0] if frame.shape[2:] == (1,) else frame)
    zoom = max(1, 170 // max(image.size))
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)


def write_gif(path: Path, frames: Iterable[Array]) -> None:
    images = map(_image, frames)
    with writing(path) as file:
        next(images).save(file, "GIF", save_all=True, append_images=images, duration=_FRAME_MILLISECONDS, loop=0)


def write_strip(path: Path, dataset: Dataset, rows: list[int]) -> None:
    """The newest frame of each row's state, with the row's number above it."""
    images = [_image(frame) for frame in dataset.stacks(np.array(rows), 1)[:, 0]]
    width, height = images[0].width + 4, images[0].height + 18
    page = Image.new("RGB", (width * min(len(rows), _PER_LINE), height * -(-len(rows) // _PER_LINE)), "white")
    for index, (row, image) in enumerate(zip(rows, images, strict=True)):
        left, top = index % _PER_LINE * width + 2, index // _PER_LINE * height
        page.paste(image, (left, top + 16))
        ImageDraw.Draw(page).text((left, top + 2), f"{'row' if index else 'query: row'} {row}", "black")
    with writing(path) as file:
        page.save(file, "PNG")
