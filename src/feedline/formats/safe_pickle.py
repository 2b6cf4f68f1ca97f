"""Reading pickles of plain data and NumPy arrays without running anything that they name."""

import io
import pickle
import pickletools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.errors import FormatError
from feedline.io import fs


# NumPy's own constructors would let a pickle build object arrays over raw memory. These stand-ins
# only record what they are given.
class _Dtype:
    def __init__(self, code: str | bytes, *flags: Any) -> None:
        self.dtype = np.dtype(text(code))
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(text(state[1]))  # type: ignore[arg-type]


class _Array:
    array: NDArray[Any]

    def __init__(self, *placeholder: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C").array


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> _Array:
    made = _Array()
    made.array = np.frombuffer(data, dtype.dtype).reshape(shape, order=order)
    return made


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.dtype).item()


def _encode(string: str, encoding: str) -> bytes:
    return string.encode("latin-1")  # How Python 3 writes bytes under protocol 2.


_ALLOWED = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _encode,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if allowed := _ALLOWED.get(f"{module.replace('._core', '.core')}.{name}"):
            # A fresh function, since a pickle can set attributes on whatever it is handed.
            return lambda *arguments: allowed(*arguments)  # type: ignore[operator]
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is not allowed")


def text(value: Any) -> str:
    """Python 2 wrote its strings as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def load_dict(path: str) -> dict[str, Any]:
    """A pickled dict whose values are plain data or arrays of numbers."""
    with fs.open_file(path, blocks_ahead=4) as file:
        content = file.read()
    try:
        _check_claims(content)
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {
            text(key): value.array if isinstance(value, _Array) else value
            for key, value in loaded.items()
        }
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise FormatError(f"{path} is not a whole pickle of plain data: {error}") from None


def _check_claims(content: bytes) -> None:
    """The unpickler allocates for any length or memo number. Walking the opcodes does not."""
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
            raise pickle.UnpicklingError(f"it claims {argument:,} objects")
