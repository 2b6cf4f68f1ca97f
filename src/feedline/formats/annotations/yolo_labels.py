"""Reads YOLO's label files: a line for each object, with its class and a box, polygon or pose."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.data.ragged import RaggedArray
from feedline.errors import FormatError
from feedline.fields import instances, keypoints
from feedline.formats.annotations.boxes import BoxLayout
from feedline.formats.annotations.options import ALL, chosen_targets, requested_targets
from feedline.formats.annotations.table import LARGEST_CLASS, Annotations, ObjectColumn
from feedline.util.rng import Floats

_LINES_AT_ONCE, _MOST_POINTS = 8192, 10_000
#: As BOX_FRAME: labels are drawn on the image as a viewer shows it, whatever its EXIF tag.
_UPRIGHT = -1


class Pose(NamedTuple):
    points: int
    #: 2, or 3 with the visibility.
    values: int
    pairs: keypoints.Pairs | None

    @classmethod
    def of(cls, origin: str, settings: Mapping[str, Any]) -> "Pose | None":
        if "kpt_shape" not in settings:
            return None
        try:
            points, values = map(int, settings["kpt_shape"])
            if not (0 < points <= _MOST_POINTS and values in (2, 3)):
                raise ValueError
        except (TypeError, ValueError):
            raise FormatError(f"{origin}: kpt_shape must be [points, 2] or [points, 3]") from None
        try:
            order = list(map(int, settings.get("flip_idx", ())))
            if len(order) not in (0, points):
                raise ValueError(f"it must have {points} numbers")
            return cls(points, values, keypoints.pairs_of_order(order) if order else None)
        except (TypeError, ValueError) as error:
            raise FormatError(f"{origin}: flip_idx is wrong: {error}") from None


class _Line(NamedTuple):
    image: int
    number: int
    values: list[float]


def read_labels(
    table: Annotations, files: list[str | None], known: Collection[int] | None, pose: Pose | None
) -> None:
    """`files` has each image's label file, and `known` the numbers of the classes."""
    table.frames[:] = _UPRIGHT
    wanted, lines = requested_targets(table.request.options), _lines(table, files)
    batch = list(islice(lines, _LINES_AT_ONCE))
    pose = pose or _pose_in(batch)
    has_polygons = not pose and (not batch or any(len(line.values) > 6 for line in batch))
    found = [*["masks"] * has_polygons, *["keypoints"] * bool(pose)]
    targets = chosen_targets(table.request.where, table.request.options, found)
    if pose and "keypoints" in targets:
        table.kinds["keypoints"] = keypoints.kind_with(pose.pairs)
    while True:
        fields, causes = _objects(batch, known, pose, targets, needs_masks=ALL not in wanted)
        images = np.array([line.image for line in batch], np.int64)
        for row, cause in sorted(causes.items()):
            image, number, _ = batch[row]
            table.fault(image, f"{files[image]}, line {number}: {cause}")
        table.add_objects(images, fields)
        if not (batch := list(islice(lines, _LINES_AT_ONCE))):
            return


def _lines(table: Annotations, files: list[str | None]) -> Iterator[_Line]:
    paths = {image: file for image, file in enumerate(files) if file}
    for image, content in zip(paths, table.read_files(list(paths.values())), strict=True):
        if isinstance(content, str) or b"\0" in content:
            cause = content if isinstance(content, str) else "it is not UTF-8 text"
            table.fault(image, f"{paths[image]}: {cause}")
            continue
        seen = set()
        for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
            words = tuple(line.partition("#")[0].split())
            if words and words not in seen:
                seen.add(words)
                try:
                    yield _Line(image, number, list(map(float, words)))
                except ValueError:
                    cause = f"{line[:60]!r} is not a class's number and numbers between spaces"
                    table.fault(image, f"{paths[image]}, line {number}: {cause}")


def _pose_in(lines: list[_Line]) -> Pose | None:
    """Without a yaml file, only a visibility after every two numbers tells points from polygons."""
    widths = {len(line.values) for line in lines}
    if len(widths) != 1 or (width := widths.pop()) < 8 or (width - 5) % 3:
        return None
    is_pose = {value for line in lines for value in line.values[7::3]} <= {0, 1, 2}
    return Pose((width - 5) // 3, 3, None) if is_pose else None


def _objects(
    lines: list[_Line],
    known: Collection[int] | None,
    pose: Pose | None,
    targets: Collection[str],
    needs_masks: bool,
) -> tuple[dict[str, ObjectColumn], dict[int, str]]:
    lengths = np.array([len(line.values) - 1 for line in lines], np.int64)
    numbers = np.fromiter(chain.from_iterable(line.values[1:] for line in lines), np.float64)
    rows = RaggedArray(lengths, numbers)
    is_polygon = (lengths >= 6) & (lengths % 2 == 0) & (not pose)
    width = 4 + (pose.points * pose.values if pose else 0)
    fixed = rows.fixed(width, np.nan)
    polygons = rows.take(np.flatnonzero(is_polygon))
    fixed[is_polygon, :4] = _around(polygons)
    boxes, causes = BoxLayout("cxcywh", in_pixels=False).boxes(fixed[:, :4], None)

    classes = np.array([line.values[0] for line in lines])
    labels = np.nan_to_num(classes).clip(-1, LARGEST_CLASS).astype(np.int64)
    is_known = (labels == classes) & (
        labels >= 0 if known is None else np.isin(labels, list(known))
    )
    for row in np.flatnonzero(~is_known).tolist():
        causes[row] = f"its class {classes[row]:g} is not among the classes"
    fields: dict[str, ObjectColumn] = {"boxes": boxes, "box_labels": labels}
    if "masks" in targets:
        counts = is_polygon.astype(np.int64)
        fields["masks"] = RaggedArray(
            *instances.of_polygons(polygons.flat, polygons.counts, counts, None)
        )
        for row in np.flatnonzero(~is_polygon & needs_masks).tolist():
            causes.setdefault(row, "it has a box and no polygon")
    if pose and "keypoints" in targets:
        fields["keypoints"] = _keypoints(fixed[:, 4:], pose, causes)
    expected = f"{width}, as kpt_shape says" if pose else "4 for a box, or x and y of a polygon"
    for row in np.flatnonzero((lengths != width) & ~is_polygon).tolist():
        causes[row] = f"it has {lengths[row]} numbers after the class, and needs {expected}"
    return fields, causes


def _around(polygons: RaggedArray) -> Floats:
    """Each one's centre, width and height."""
    points, starts = polygons.flat.reshape(-1, 2), (polygons.counts.cumsum() - polygons.counts) // 2
    with np.errstate(invalid="ignore", over="ignore"):
        low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
        return np.hstack([(low + high) / 2, high - low])


def _keypoints(numbers: Floats, pose: Pose, causes: dict[int, str]) -> NDArray[np.float32]:
    points = numbers.reshape(len(numbers), pose.points, pose.values)
    if pose.values == 2:  # Exporters write zeros or negative numbers for a point without a label.
        is_labelled = points.any(2, keepdims=True) & ~(points < 0).any(2, keepdims=True)
        points = np.concatenate([points, 2 * is_labelled], 2)
    points = np.where(points[..., 2:] == 0, 0, points)
    for row in np.flatnonzero(~(abs(points[..., :2]) < 10).all((1, 2))).tolist():
        causes.setdefault(row, "its keypoints are not fractions of the image")
        points[row] = 0
    return points.astype(np.float32)
