"""Which keys the records of a dataset have."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.formats.records.values import Kind

#: The core's form: a record count, and per key (kind, records, fewest, most, first, varies).
RawSurvey = tuple[int, Mapping[str, Sequence[Any]]]


@dataclass(frozen=True)
class Key:
    kind: Kind
    #: How many values it has, where all records that have the key agree.
    count: int | None
    #: Whether every record has the key.
    always: bool
    #: Its first integer, where all records agree.
    constant: int | None

    def __str__(self) -> str:
        kind = self.kind.name.lower()
        return kind if self.count == 1 else f"{kind}[{'?' if self.count is None else self.count}]"


def merged(surveys: Iterable[RawSurvey]) -> RawSurvey:
    total, keys = 0, dict[str, Sequence[Any]]()
    for records, found in surveys:
        total += records
        for name, new in found.items():
            if (old := keys.get(name)) is not None:
                kind = old[0] if old[3] or not new[0] else new[0]
                varies = old[5] or new[5] or old[4] != new[4]
                new = (
                    kind,
                    old[1] + new[1],
                    min(old[2], new[2]),
                    max(old[3], new[3]),
                    old[4],
                    varies,
                )
            keys[name] = new
    return total, keys


def keys_of(survey: RawSurvey) -> dict[str, Key]:
    total, keys = survey
    return {
        name: Key(
            Kind(kind),
            most if fewest == most else None,
            records >= total,
            None if varies else first,
        )
        for name, (kind, records, fewest, most, first, varies) in sorted(keys.items())
    }
