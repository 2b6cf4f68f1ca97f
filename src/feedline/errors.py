"""Every refusal is a FeedlineError, and also the built-in error that a caller would expect."""

import re

# One slash is what pathlib leaves of "://".
_SECRETS = re.compile(
    r"""(https?:/+)[^/\s'"]+(?=@)  # On the web, a user name alone may be a token.
    | (\w:/+)[^/\s:'"]*:[^/\s]*(?=@)
    | (\?)[\w.%-]+=[^\s'"]*""",
    re.IGNORECASE | re.VERBOSE,
)
_WEB_QUERY = re.compile(r"""(https?:/[^\s?'"]*\?)[^\s'"/]+""", re.IGNORECASE)


def without_url_secrets(text: str) -> str:
    """Takes the passwords and signatures out of the URLs in a text."""
    return _WEB_QUERY.sub(r"\1***", _SECRETS.sub(r"\1\2\3***", text))


class FeedlineError(Exception):
    """The base of every error that feedline raises on purpose."""

    def __init__(self, *args: object) -> None:
        # Messages quote arguments and the cells of tables, any of which may be a signed URL.
        super().__init__(*(without_url_secrets(a) if isinstance(a, str) else a for a in args))


class ArgumentError(FeedlineError, ValueError, TypeError):
    """An argument has a wrong value or type, or contradicts another."""


class SplitError(ArgumentError):
    """The data has several splits and none was chosen, or it lacks the one asked for."""

    def __init__(self, message: str, splits: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.splits = splits


class SpecError(FeedlineError, ValueError):
    """What one step gives is not what the next one takes."""


class FormatError(FeedlineError, ValueError):
    """A dataset's layout cannot be understood."""


class NotFoundError(FeedlineError, FileNotFoundError):
    """A path, pattern or dataset name matches nothing."""


class OutOfRangeError(FeedlineError, IndexError):
    """An index lies outside the dataset."""


class MissingExtraError(FeedlineError, ImportError):
    """An optional library is needed and not installed."""


class StorageError(FeedlineError, OSError):
    """The storage failed, which says nothing about the sample and is never skipped."""


class ImageError(FeedlineError, ValueError, OSError):
    """One image cannot be decoded. The message is the cause alone."""


class SampleError(FeedlineError, ValueError, OSError):
    """A sample of a dataset is bad. The message names the sample and the cause."""


class StepError(FeedlineError, RuntimeError):
    """A user's function raised an exception, which is this one's `__cause__`."""


class ClosedError(FeedlineError, RuntimeError, ValueError):
    """A loader, or a pass over it, can no longer be used."""


class StateError(FeedlineError, ValueError):
    """A saved state is damaged, or belongs to another loader."""


class RanksDisagreeError(FeedlineError, ValueError, RuntimeError):
    """The ranks of a job do not share one order of the same data."""


class ForkError(FeedlineError, RuntimeError):
    """A loader cannot run safely in this forked process."""


class WorkerError(FeedlineError, RuntimeError):
    """A worker process has died, or cannot start."""


class ClusterError(FeedlineError, RuntimeError):
    """A Ray cluster, or one of its workers, cannot do the work."""


class ClusterWarning(UserWarning):
    """A Ray cluster has less room than was asked for."""


class DataWarning(UserWarning):
    """A dataset opens, but perhaps not as its owner meant."""
