"""Sources made from other sources: a selection, a concatenation, other labels."""

from collections.abc import Iterator, Sequence
from contextvars import Context
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data import shares
from feedline.data.fetched import BOX_FRAME, Column, Fetched, Group, kept
from feedline.data.origins import Origins, unmoved
from feedline.data.picks import Picks, composed, listed
from feedline.data.ragged import RaggedArray
from feedline.data.source import Source, chain, dense, select, take
from feedline.errors import ArgumentError
from feedline.fields.schema import Schema
from feedline.io.arena import Arena, Indices, Stamps
from feedline.io.deferred import Deferred
from feedline.io.remote.ranges import Access, Need
from feedline.spec import ENCODED, Spec, common_spec
from feedline.util.digest import digest
from feedline.util.rng import MOST_IN_A_TABLE
from feedline.util.wording import some, warn


class View(Source):
    """Behaves as `base` does, for a subclass to change one thing."""

    def __init__(self, base: Source) -> None:
        self.base = base
        self.spec, self.classes, self.fields = base.spec, base.classes, base.fields
        self.notes, self.folders, self.kinds = base.notes, base.folders, dict(base.kinds)
        self.image_name = base.image_name
        self.uneven, self.runs_users_code = base.uneven, base.runs_users_code
        self.shares, self.label_origin = base.shares, base.label_origin

    def in_base(self, indices: Indices) -> Indices:
        """The indices that these samples have in `base`."""
        return indices

    def __len__(self) -> int:
        return len(self.base)

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        return self.base.fetch(self.in_base(indices), arena)

    def locate(self, index: int) -> str:
        return self.base.locate(int(self.in_base(np.array([index]))[0]))

    def example(self) -> dict[str, Any]:
        return self.base.example()

    def metadata(self) -> tuple[str, ...]:
        return self.base.metadata()

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.base.accesses

    def needs(self, indices: Indices) -> list[Need]:
        return self.base.needs(self.in_base(indices))

    def stamps(self, indices: Indices) -> Stamps | None:
        return self.base.stamps(self.in_base(indices))

    def sizes(self, indices: Indices) -> Indices:
        if self.spec != self.base.spec:
            return super().sizes(indices)
        return self.base.sizes(self.in_base(indices))

    def is_turned(self, indices: Indices) -> NDArray[np.bool_]:
        return self.base.is_turned(self.in_base(indices))

    def origins(self, indices: Indices) -> Origins | None:
        return self.base.origins(self.in_base(indices))


class Selection(View):
    picks: Picks

    def __init__(self, base: Source, picks: Picks) -> None:
        kept_shares = shares.selected(base.shares, picks)
        if isinstance(base, Selection) and (both := composed(base.picks, picks)) is not None:
            picks, base = both, base.base
        super().__init__(base)
        self.picks, self.shares = picks, kept_shares

    def in_base(self, indices: Indices) -> Indices:
        return self.picks[indices]

    def __len__(self) -> int:
        return len(self.picks)

    def column(self, name: str) -> Column:
        return select(self.base.column(name), listed(self.picks))

    def fingerprint(self) -> str:
        if len(self) > MOST_IN_A_TABLE:
            return digest(self.base.fingerprint(), self.picks)
        return digest(self.base.fingerprint(), listed(self.picks))

    def first_fingerprint(self) -> str:
        base, picks = self.base, listed(self.picks)
        while isinstance(base, Selection):
            picks, base = base.picks[picks], base.base
        return digest(base.first_fingerprint(), picks)


class Relabelled(View):
    """Other labels: `base`'s plus an offset, or an array in their place."""

    def __init__(
        self,
        base: Source,
        change: int | NDArray[Any],
        classes: tuple[str, ...] | None,
        field: str = "label",
    ) -> None:
        super().__init__(base)
        self.change, self.classes, self.field = change, classes, field

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        fetched = self.base.fetch(indices, arena)
        labels = self._changed(fetched.fields[self.field], indices[: fetched.count])
        return replace(fetched, fields={**fetched.fields, self.field: labels})

    def column(self, name: str) -> Column:
        column = self.base.column(name)
        return self._changed(dense(column), np.arange(len(self))) if name == self.field else column

    def fingerprint(self) -> str:
        return digest(self.base.fingerprint(), "relabelled", self.change)

    def first_fingerprint(self) -> str:
        return digest(self.base.first_fingerprint(), "relabelled", self.change)

    def _changed(self, labels: Column, indices: Indices) -> Column:
        if not isinstance(self.change, int):
            return self.change[indices]
        if isinstance(labels, RaggedArray):
            return replace(labels, flat=labels.flat + self.change)
        if not isinstance(labels, np.ndarray):
            return [np.add(label, self.change) for label in labels]
        return labels + self.change


class Concatenation(Source):
    def __init__(
        self,
        sources: Sequence[Source],
        fields: tuple[str, ...] | None = None,
        weights: Sequence[float] | None = None,
    ) -> None:
        """It keeps only these `fields`, if they are given. With `weights`, it is a mixture."""
        first = sources[0]
        for other in sources[1:]:
            _require_same_targets(first, other, fields)
        self.parts: list[Source] = [
            part
            for source in sources
            for part in (source.parts if isinstance(source, Concatenation) else [source])
        ]
        self.bounds = np.cumsum([0, *map(len, self.parts)])
        self.spec = _common_spec([source.spec for source in sources])
        self.classes = first.classes if _needs_classes(first, fields) else None
        self.image_name = first.image_name
        self.notes = tuple(dict.fromkeys(note for source in sources for note in source.notes))
        self.folders = tuple(dict.fromkeys(own for source in sources for own in source.folders))
        common = tuple(f for f in first.fields if all(f in s.fields for s in sources))
        self.fields = common if fields is None else fields
        self.uneven = any(part.uneven for part in self.parts)
        self.runs_users_code = any(part.runs_users_code for part in self.parts)
        self.kinds = {f: k for s in sources for f, k in s.kinds.items() if f in self.fields}
        self._has_boxes = Schema(self.fields, self.kinds).boxes is not None
        if weights or any(source.shares for source in sources):
            inner = [(len(source), source.shares) for source in sources]
            self.shares = shares.joined(inner, weights or list(map(len, sources)))
        if fields is None and (
            dropped := sorted({f for s in sources for f in s.fields} - {*common})
        ):
            warn(f"the joined dataset leaves out {some(dropped)}, which only some parts have")

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def fetch(self, indices: Indices, arena: Arena) -> Fetched:
        count, pieces, wanted = len(indices), [], list(self._by_part(indices))
        arenas = arena.parts(len(wanted), len(self.parts))
        for (part, rows, own), own_arena in zip(wanted, arenas, strict=True):
            fetched = self.parts[part].fetch(own, own_arena)
            if fetched.count < len(rows):
                count = min(count, int(rows[fetched.count]))
            pieces.append((rows[: fetched.count], fetched))
        return self._joined(pieces, count)

    def _by_part(self, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """Each part that has some of these samples, with their rows and their indices in it."""
        owners = np.searchsorted(self.bounds, indices, "right") - 1
        for part in np.flatnonzero(np.bincount(owners)).tolist():
            rows = np.flatnonzero(owners == part)
            yield part, rows, indices[rows] - self.bounds[part]

    def _joined(self, pieces: list[tuple[Indices, Fetched]], count: int) -> Fetched:
        order = np.argsort(np.concatenate([rows for rows, _ in pieces]))[:count]
        images = [_moved(group, rows, count) for rows, piece in pieces for group in piece.images]
        fields = {f: take(chain([p.fields[f] for _, p in pieces]), order) for f in self.fields}
        if self._has_boxes:
            frames = [p.fields.get(BOX_FRAME, np.zeros((p.count, 2), np.int64)) for _, p in pieces]
            fields[BOX_FRAME] = take(chain(frames), order)
        fields |= {name: self._in_common_form(name, fields[name]) for name in self.fields}
        return Fetched(
            count,
            # Even an empty Deferred says that the errors are not final.
            [group for group in images if len(group.rows) or isinstance(group, Deferred)],
            fields,
            {
                int(rows[row]): cause
                for rows, piece in pieces
                for row, cause in piece.errors.items()
                if rows[row] < count
            },
        )

    def _in_common_form(self, name: str, column: Column) -> Column:
        """So that a batch's dtypes and shapes do not depend on the parts that it draws on."""
        if not isinstance(column, np.ndarray):
            return column
        firsts = [fields[name] for fields in self._first_samples]
        arrays = [first for first in firsts if isinstance(first, np.ndarray)]
        if len(arrays) < len(firsts) or len({array.shape for array in arrays}) > 1:
            return list(column)
        return column.astype(np.result_type(column, *arrays), copy=False)

    @cached_property
    def _first_samples(self) -> list[dict[str, Column]]:
        first, arena = np.zeros(1, np.int64), Arena()
        apart = Context().run  # From the pass, so as not to use up what it has read ahead.
        return [apart(part.fetch, first, arena).fields for part in self.parts if len(part)]

    def example(self) -> dict[str, Any]:
        return next((part.example() for part in self.parts if len(part)), {})

    def metadata(self) -> tuple[str, ...]:
        first, *others = ((*part.fields, *part.metadata()) for part in self.parts)
        return tuple(name for name in first if all(name in own for own in others))

    def column(self, name: str) -> Column:
        return chain([part.column(name) for part in self.parts])

    def locate(self, index: int) -> str:
        part = int(np.searchsorted(self.bounds, index, "right")) - 1
        return self.parts[part].locate(index - int(self.bounds[part]))

    @property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(dict.fromkeys(access for part in self.parts for access in part.accesses))

    def needs(self, indices: Indices) -> list[Need]:
        return [
            need for part, _, own in self._by_part(indices) for need in self.parts[part].needs(own)
        ]

    def stamps(self, indices: Indices) -> Stamps | None:
        stamps = np.zeros(len(indices), np.uint64)
        owners = np.searchsorted(self.bounds, indices, "right") - 1
        for number, part in enumerate(self.parts):  # Each, as one without stamps decides for all.
            rows = owners == number
            if (own := part.stamps(indices[rows] - self.bounds[number])) is None:
                return None
            stamps[rows] = own
        return stamps

    def fingerprint(self) -> str:
        return digest([part.fingerprint() for part in self.parts])

    def first_fingerprint(self) -> str:
        return digest([part.first_fingerprint() for part in self.parts])

    def sizes(self, indices: Indices) -> Indices:
        sizes = np.zeros((len(indices), 2), np.int64)
        for part, rows, own in self._by_part(indices):
            sizes[rows] = self.parts[part].sizes(own)
        return sizes

    def is_turned(self, indices: Indices) -> NDArray[np.bool_]:
        turned = np.zeros(len(indices), bool)
        for part, rows, own in self._by_part(indices):
            turned[rows] = self.parts[part].is_turned(own)
        return turned

    def origins(self, indices: Indices) -> Origins | None:
        if not self.notes:  # No part is a store.
            return None
        origins = unmoved(len(indices))
        for part, rows, own in self._by_part(indices):
            if (found := self.parts[part].origins(own)) is not None:
                origins[rows] = found
        return origins


def _needs_classes(source: Source, fields: tuple[str, ...] | None) -> bool:
    if fields is None:
        return True
    schema = _schema(source, fields)
    return bool(schema.labels or schema.targets)


def _schema(source: Source, fields: tuple[str, ...] | None) -> Schema:
    names = source.fields if fields is None else fields
    return Schema(names, {name: kind for name, kind in source.kinds.items() if name in names})


def _require_same_targets(first: Source, other: Source, fields: tuple[str, ...] | None) -> None:
    if first.classes != other.classes and _needs_classes(first, fields):
        ours, theirs = first.classes or (), other.classes or ()
        pairs = enumerate(zip(ours, theirs, strict=False))
        detail = next(
            (f"label {n} is {a!r} in one and {b!r} in the other" for n, (a, b) in pairs if a != b),
            f"one has {len(ours):,} class names and the other {len(theirs):,}",
        )
        raise ArgumentError(
            f"these datasets have unequal classes: {detail}. Open both with the same classes=."
        )
    one, two = _schema(first, fields), _schema(other, fields)
    for field in (*one.labels, *one.dense, *two.labels, *two.dense):
        if field.name not in one or field.name not in two:
            raise ArgumentError(f"these datasets cannot be joined: only one has a {field.name}")
    for name in one.keys() & two.keys():
        # Text that was not stated as such counts as a value here.
        kinds = one[name].stated_kind, two[name].stated_kind
        if kinds[0] != kinds[1] and set(kinds) != {"text", "value"}:
            raise ArgumentError(
                f"these datasets cannot be joined: {name!r} has the kind {kinds[0]!r} in "
                f"one and {kinds[1]!r} in the other. Open both with the same kinds=."
            )


def _common_spec(specs: list[Spec]) -> Spec:
    levels = [spec.as_levels() for spec in specs]
    if len({("uint8", (0, 255)) if s.is_encoded else (s.dtype, s.range) for s in levels}) > 1:
        shown = " and ".join(map(str, specs))
        raise ArgumentError(f"these datasets' images ({shown}) differ in dtype or value range")
    # Decode passes pixels through.
    return ENCODED if any(spec.is_encoded for spec in specs) else common_spec(specs)


def _moved(group: Group, rows: Indices, count: int) -> Group:
    """A part's images at their rows in the whole, without those from `count` on."""
    moved = rows[group.rows]
    return kept(group, moved < count, moved)
