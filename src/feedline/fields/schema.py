"""The fields of a sample, each with its kind."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from feedline.errors import ArgumentError, SpecError
from feedline.fields import (
    boxes,
    image,
    instances,
    keypoints,
    label,
    map,
    mask,
    per_object,
    text,
    value,
)
from feedline.fields.field import DenseField, Field, ObjectField
from feedline.util.arguments import is_from, one_of

#: Every kind. Where a value resembles several, the first is suggested.
KINDS: dict[str, type[Field]] = {
    field.kind: field
    for field in (
        boxes.BoxesField,
        keypoints.KeypointsField,
        instances.InstancesField,
        per_object.PerObjectField,
        mask.MaskField,
        map.MapField,
        image.ImageField,
        label.LabelField,
        text.TextField,
        value.ValueField,
    )
}
#: The image that every sample has.
MAIN = image.ImageField("image")
Kinds = Mapping[str, str]
_NONE: Mapping[str, Any] = MappingProxyType({})


class Schema(Mapping[str, Field]):
    """Maps each field's name to an object whose `kind` says how steps treat it.

    A field has the kind that is `stated`, or else the one that its name implies. Any other is
    text or a value, as `example` shows, which holds one sample's values or some of them.
    """

    def __init__(
        self, names: Iterable[str] = (), stated: Kinds = _NONE, example: Mapping[str, Any] = _NONE
    ) -> None:
        kinds = {name: stated.get(name) or _named(name, ()) for name in (MAIN.name, *names)}
        classes = {KINDS[kind.partition("(")[0]] for kind in kinds.values() if kind}
        self._fields: dict[str, Field] = {}
        #: By name, the kind that a field without one looks like.
        self.doubtful: dict[str, str] = {}
        for name, kind in kinds.items():
            kind = kind or _named(name, classes)
            kind = kind or ("text" if text.is_text(name, example.get(name)) else "value")
            self._fields[name] = field = _field(name, kind)
            if name in example and name not in stated and not _moves(field):
                own = (
                    np.asarray(example[name]) if is_from(example[name], "torch") else example[name]
                )
                given = (name, own, example.get(MAIN.name))
                if like := next((k for k in KINDS if KINDS[k].resembles(*given)), None):
                    self.doubtful[name] = like
        self.stated = dict(stated)
        others = list(self._fields.values())[1:]
        #: The masks, the maps and the images besides the main one.
        self.dense = tuple(field for field in others if isinstance(field, DenseField))
        #: With the main one first.
        self.images = (MAIN, *(field for field in self.dense if field.is_image))
        self.boxes = next((f for f in others if isinstance(f, boxes.BoxesField)), None)
        rows = [field for field in others if isinstance(field, ObjectField)]
        #: The fields that have a row for each object. The first says how many objects there are.
        self.objects = tuple(sorted(rows, key=lambda f: (f is not self.boxes, not f.is_geometry)))
        #: Those besides the boxes.
        self.per_object = tuple(field for field in rows if field is not self.boxes)
        #: The batch's field that tells objects from padding.
        self.valid_name = self.objects[0].valid_name if rows else None
        self.labels = tuple(field for field in others if isinstance(field, label.LabelField))
        self.texts = tuple(field for field in others if isinstance(field, text.TextField))
        #: The fields that move with the image.
        self.targets = tuple(field for field in others if _moves(field))
        #: Whether a sample has fields that take as much room as an image.
        self.has_dense_targets = bool(self.dense) or any(field.is_drawn for field in rows)
        self.has_objects = bool(rows)
        #: Whether no field takes its form in a batch from the samples that are fetched together.
        self.is_regular = all(field.is_regular for field in others)
        self._for_names: dict[tuple[str, ...], Schema] = {}

    def __getitem__(self, name: str) -> Field:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Schema({ {name: field.kind for name, field in self.items()} })"

    def for_names(self, names: Iterable[str]) -> "Schema":
        """That of a sample or batch with these fields, which a function may have added to."""
        if (key := tuple(names)) not in self._for_names:
            self._for_names[key] = Schema(key, self.stated)
        return self._for_names[key]

    def with_kinds(self, kinds: Kinds) -> "Schema":
        """After a function that gives fields of these kinds."""
        if not kinds:
            return self
        schema = Schema([*self, *kinds], {**self.stated, **kinds})
        schema.doubtful = {name: kind for name, kind in self.doubtful.items() if name not in kinds}
        return schema

    def require_consistent(self, kinds: Kinds) -> "Schema":
        """`kinds` is what the user has just passed."""
        if missing := [name for name in kinds if name not in self]:
            raise ArgumentError(f"kinds= names {missing[0]!r}, but the fields are {list(self)}")
        for field in self.per_object:
            if not self.objects[0].is_geometry:
                raise ArgumentError(
                    f"{field.name!r} has a row for each box, but no field has the kind "
                    f'"boxes". Name that one in kinds= too.'
                )
            if self.boxes and field.kind == self.boxes.kind:
                raise ArgumentError(
                    f"a sample has one field of boxes, not {self.boxes.name!r} and {field.name!r}. "
                    'Join them, and tell them apart by a field of the kind "per_object".'
                )
        if self.valid_name in self:
            raise ArgumentError(f"the loader fills in {self.valid_name!r} itself: rename it")
        return self

    def refuse_doubtful(self, mover: str, taker: str = "") -> None:
        """For a step that moves pixels. `taker` says where `kinds=` goes, if not to the dataset."""
        if not self.doubtful:
            return
        names = " and ".join(repr(name) for name in self.doubtful)
        left = json.dumps(dict.fromkeys(self.doubtful, "value"), ensure_ascii=False)
        remedy = f"No kind moves such a field. Pass kinds={left}{taker} to leave it as it is."
        if set(self.doubtful.values()) != {"value"}:
            moved = json.dumps(self.doubtful, ensure_ascii=False)
            remedy = (
                f"Pass kinds={moved}{taker} to move it with the image, or kinds={left} to leave "
                "it as it is."
            )
        raise SpecError(
            f"{mover} moves pixels, and would leave behind {names}, which looks like geometry "
            f"but has no kind. {remedy} The kinds are {', '.join(KINDS)}."
        )


def stated_kinds(kinds: Any, samples: Sequence[Mapping[str, Any]] = ()) -> dict[str, str]:
    """A checked `kinds=` argument, and the kinds that the values in all of `samples` carry."""
    if not isinstance(kinds, Mapping | None) or not all(isinstance(n, str) for n in kinds or ()):
        raise ArgumentError(f'kinds= takes a dict such as {{"depth": "map"}}, not {kinds!r}')
    stated = _carried_kinds(samples)
    for name, kind in (kinds or {}).items():
        _field(name, kind)
        stated[name] = kind
    if stated.pop(MAIN.name, MAIN.kind) != MAIN.kind:
        raise ArgumentError(f'the field "{MAIN.name}" always has the kind "{MAIN.kind}"')
    return stated


def is_usual(name: str) -> bool:
    """Whether a name implies a kind."""
    return any(name in field.usual_names for field in KINDS.values())


def _carried_kinds(samples: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """A sample without objects may lack their fields."""
    found = {}
    for name in dict.fromkeys(name for sample in samples for name in sample):
        values = [sample[name] for sample in samples if name in sample]
        fitting = [
            kind for kind, field in KINDS.items() if all(field.is_carried_by(v) for v in values)
        ]
        # A stack of one mask may be a mask or an instance, which only its name tells.
        if fitting:
            found[name] = fitting[0] if name.endswith("masks") else fitting[-1]
    if listed := next((name for name, kind in found.items() if kind == "boxes"), None):
        # In torchvision's targets, these are plain tensors or lists beside the boxes.
        having = [sample for sample in samples if listed in sample and sample[listed].numel()]
        for name in ("labels", "area"):
            fits = (np.shape(own.get(name, 0))[:1] == own[listed].shape[:1] for own in having)
            if all(fits) and any(name in sample for sample in samples):
                found[name] = "per_object"
    return found


def _field(name: str, kind: Any) -> Field:
    if isinstance(kind, str) and kind.endswith(")"):
        plain, _, details = kind[:-1].partition("(")
        return KINDS[one_of(f"the kind of {name!r}", plain, KINDS)].with_details(name, details)
    return KINDS[one_of(f"the kind of {name!r}", kind, KINDS)](name)


def _named(name: str, others: Collection[type[Field]]) -> str | None:
    return next((kind for kind, field in KINDS.items() if field.is_named(name, others)), None)


def _moves(field: Field) -> bool:
    return isinstance(field, DenseField | ObjectField)
