"""Paths that lead into archives. `fs` hands its questions about one to the path's `Mount`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from feedline.util.digest import Digestible
from feedline.util.texts import Texts

if TYPE_CHECKING:
    from feedline.io.file_reader import FileTable


class Mounted(str, Digestible):
    """The root of a mount, or a path below it. Only the functions of `fs` can follow one."""

    mount: "Mount"

    def __new__(cls, text: str, mount: "Mount") -> "Mounted":
        path = super().__new__(cls, text)
        path.mount = mount
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        return Mounted, (str(self), self.mount)

    def digested(self) -> Any:
        """The same text may mean other files in another mount."""
        return [str(self), type(self.mount).__name__, self.mount.root]

    @property
    def inner(self) -> str:
        """What follows the root."""
        return self[len(self.mount.root) :].strip("/")


class MountedEntry(NamedTuple):
    """The part of `os.DirEntry` that listings use."""

    name: str
    folder: Mounted
    is_folder: bool
    is_link: bool = False

    @property
    def path(self) -> Mounted:
        return Mounted(f"{self.folder}/{self.name}", self.folder.mount)

    def is_dir(self) -> bool:
        return self.is_folder

    def is_symlink(self) -> bool:
        return self.is_link


class Mount(ABC):
    """Shows the file or folder `root` as a tree. Its methods are the functions of `fs`."""

    def __init__(self, root: str) -> None:
        self.root = root

    def __reduce__(self) -> tuple[Any, ...]:
        """What it has listed is left behind."""
        return type(self), (self.root,)

    @abstractmethod
    def real(self, path: Mounted) -> str: ...

    @abstractmethod
    def is_dir(self, path: Mounted) -> bool: ...

    @abstractmethod
    def is_file(self, path: Mounted) -> bool: ...

    @abstractmethod
    def size(self, path: Mounted) -> int: ...

    @abstractmethod
    def stamp(self, path: Mounted) -> list[int]: ...

    @abstractmethod
    def entries(self, folder: Mounted) -> Iterator[MountedEntry]: ...

    @abstractmethod
    def open_file(self, path: Mounted, blocks_ahead: int) -> IO[bytes]: ...

    @abstractmethod
    def read_start(self, path: Mounted, count: int) -> bytes: ...

    @abstractmethod
    def extent(self, path: Mounted) -> tuple[str, int]: ...

    @abstractmethod
    def table(self, folder: str, names: Texts) -> "FileTable":
        """See `FileTable.under`. The folder may also lie above the root."""
