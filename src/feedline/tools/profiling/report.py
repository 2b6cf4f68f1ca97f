"""The profile that a user holds: ranked again, extrapolated, saved and loaded."""

import json
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from typing import Any, Self

from feedline.cache.choose import Ranking
from feedline.errors import ArgumentError, FeedlineError, FormatError
from feedline.tools.profiling.page import page
from feedline.tools.profiling.results import Findings, Moment, Result, Run, StepTime
from feedline.tools.profiling.tables import (
    File,
    existing_file,
    new_file,
    read_csv,
    record,
    write_csv,
)
from feedline.tools.profiling.text import text
from feedline.util.arguments import whole
from feedline.util.sizes import byte_count

_VERSION = 1


class Profile(Findings):
    """What `profile` found. Printing it gives a table; `best` goes into `Loader(cache=)`."""

    def __repr__(self) -> str:
        return text(self)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, key: int | str) -> Result:
        """By place, or the best result of the strategy with this name."""
        if not isinstance(key, str):
            return self.results[key]
        for result in self.results:
            if result.name == key:
                return result
        names = ", ".join(dict.fromkeys(result.name for result in self.results))
        raise ArgumentError(f"the profile has no strategy {key!r}. It has: {names}.")

    def rank(
        self, *, weights: Any = None, budget: int | str | None = None, epochs: int | None = None
    ) -> Self:
        """The same results in another order. The arguments are those of `profile`."""
        return replace(self, ranking=Ranking.of(weights, budget, epochs))

    def extrapolate(self, samples: int | None = None, *, size: int | str | None = None) -> Self:
        """For a dataset of so many samples like these, or with a source of this size."""
        if (samples is None) == (size is None):
            raise ArgumentError('extrapolate takes a number of samples, or a size like "147GB"')
        if samples is None:
            surest = max(self.results, key=lambda result: result.samples)
            share = byte_count("size", size) / max(surest.source_bytes, 1)
            samples = max(round(surest.dataset_samples * share), 1)
        count = whole("samples", samples, 1)
        return replace(self, results=[result.extrapolated(count) for result in self.results])

    def to_dict(self) -> dict[str, Any]:
        summary = self.summary()
        return {
            "version": _VERSION,
            "ranking": asdict(self.ranking),
            "best": summary[0] if summary[0]["within_budget"] else None,
            "results": summary,
            "steps": [step._asdict() for step in self.steps],
            "warnings": self.warnings,
            "notes": list(self.notes),
            "runs": [asdict(run) for run in self.runs],
            "system": [asdict(moment) for moment in self.system],
        }

    def to_json(self, path: File) -> None:
        new_file(path, "JSON").write_text(json.dumps(self.to_dict(), indent=2) + "\n")

    def to_html(self, path: File) -> None:
        """One page that needs no other file, no script and no network."""
        new_file(path, "page").write_text(page(self), encoding="utf-8")

    def to_csv(
        self, path: File | None = None, *, runs: File | None = None, system: File | None = None
    ) -> None:
        """Writes the tables that are given a path: the results, each run, the machine's log."""
        if not (path or runs or system):
            raise ArgumentError("to_csv needs the path of a file")
        if path:
            summary = self.summary()
            write_csv(new_file(path, "table of results"), list(summary[0]), summary)
        for file, title, kind, rows in (
            (runs, "table of runs", Run, self.runs),
            (system, "log of the machine", Moment, self.system),
        ):
            if file:
                columns = [field.name for field in fields(kind)]
                write_csv(new_file(file, title), columns, list(map(vars, rows)))

    @classmethod
    def from_csv(cls, path: File, *, runs: File | None = None, system: File | None = None) -> Self:
        if not (results := read_csv(path, Result)):
            raise FormatError(f"{path} has no results")
        return cls(
            results,
            runs=read_csv(runs, Run) if runs else (),
            system=read_csv(system, Moment) if system else (),
        )

    @classmethod
    def from_json(cls, path: File) -> Self:
        try:
            saved = json.loads(existing_file(path).read_bytes())
            if saved["version"] != _VERSION:
                raise FormatError(f"{path} has version {saved['version']!r}, not {_VERSION}")
            return cls(
                [record(Result, row, f"a result in {path}") for row in saved["results"]],
                Ranking.of(**saved["ranking"]),
                [record(Run, row, f"a run in {path}") for row in saved["runs"]],
                [record(Moment, row, f"a moment in {path}") for row in saved["system"]],
                [StepTime(str(s["name"]), float(s["microseconds"])) for s in saved["steps"]],
                [str(note) for note in saved["notes"]],
            )
        except FeedlineError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise FormatError(f"{path} is not the JSON of a profile ({error!r})") from None

    @classmethod
    def load(cls, path: File) -> Self:
        """From JSON, or from CSV where the name ends so."""
        return cls.from_csv(path) if str(path).lower().endswith(".csv") else cls.from_json(path)
