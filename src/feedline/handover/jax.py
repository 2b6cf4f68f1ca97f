"""JAX arrays on one device, or spread over several by a Sharding."""

from collections import defaultdict
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from numpy.typing import NDArray

from feedline.errors import ArgumentError
from feedline.handover.base import Handover
from feedline.order.epochs import Order
from feedline.plan.planner import Plans
from feedline.steps.batch.patches import PadPatches
from feedline.steps.batch.step import PerSample
from feedline.util.arguments import several

_USE_WHOLE_BATCHES = 'Use last="pad" or last="drop".'

# JAX looks into plain lists only.
jax.tree_util.register_pytree_node(
    PerSample, lambda own: (own, None), lambda _, own: PerSample(own)
)


class JaxHandover(Handover):
    """On the CPU JAX may alias the batch. It then refers to it, so the pool leaves it alone."""

    def __init__(self, layout: str, device: Any) -> None:
        super().__init__(layout)
        self._images = self._others = _placement(device)
        #: How many parts this process's rows are cut into.
        self._parts = 1
        self._shard: tuple[int, int] | None = None
        if isinstance(device, NamedSharding):
            # The later axes of a spec are the image's. Other fields share only its rows.
            self._others = NamedSharding(
                device.mesh, PartitionSpec(*device.spec[:1]), memory_kind=device.memory_kind
            )
        if isinstance(device, Sharding):
            self._parts, shard = _share_of_rows(self._others)
            self._shard = None if device.is_fully_addressable else shard

    def shard(self, given: Any) -> Any:
        if self._shard is None:
            return given
        if given not in (None, "auto") and several(given or (0, 1)) != self._shard:
            raise ArgumentError(
                f"the Sharding makes this process's shard {self._shard}, not {given!r}. "
                "Leave shard out."
            )
        return self._shard

    def host_plans(self, plans: Plans) -> Plans:
        collate = plans.chain.collate
        if self._world() > 1 and collate and not isinstance(collate, PadPatches):
            raise ArgumentError(
                f"with {collate}, each process's batch has a shape of its own, so they form no "
                'global array. Give the images one size, or use shard="auto" without a Sharding.'
            )
        return plans

    def check_batches(self, order: Order, last: str) -> None:
        self._check_rows(order.batch_size, f"Make batch_size a multiple of {self._parts}.")
        if last != "keep":
            return
        if self._world() > 1:
            raise ArgumentError(
                'every process must give a Sharding as many rows as the others, and last="keep" '
                f"does not promise that. {_USE_WHOLE_BATCHES}"
            )
        for rows in order.short_steps() if order.world == 1 else ():
            self._check_rows(rows, _USE_WHOLE_BATCHES)

    def array(self, name: str, array: NDArray[Any]) -> Any:
        array = _narrowed(name, array)
        self._check_rows(len(array), _USE_WHOLE_BATCHES)
        place = self._images if self.is_image(name) else self._others
        if self._shard is None:
            return jax.device_put(array, place)
        if self._world() > 1 and self.schema.for_names([name]).has_objects:
            raise ArgumentError(
                "each process pads its boxes to a length of its own, so they form no global "
                'array. Leave them out of fields, or use shard="auto" without a Sharding.'
            )
        shape = (len(array) * self._world(), *array.shape[1:])
        return jax.make_array_from_process_local_data(place, array, shape)

    def sample(self, name: str, array: NDArray[Any]) -> Any:
        place = self._images
        if isinstance(place, Sharding):
            if place.num_devices > 1:
                raise ArgumentError(
                    f'"{name}" has an array for each sample, which a Sharding cannot spread over '
                    "devices. Leave it out of fields, or leave the Sharding out."
                )
            (place,) = place.device_set
        return jax.device_put(_narrowed(name, array), place)

    def _world(self) -> int:
        return self._shard[1] if self._shard else 1

    def _check_rows(self, rows: int, remedy: str) -> None:
        if rows % self._parts:
            raise ArgumentError(
                f"a batch of {rows} does not divide among the {self._parts} parts that the "
                f"Sharding cuts this process's rows into. {remedy}"
            )


def _placement(device: Any) -> Any:
    if device is None or isinstance(device, Sharding | jax.Device):
        return device
    platform, _, number = str(device).partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        raise ArgumentError(
            f"device={device!r} is no Sharding and none of JAX's devices, {jax.local_devices()}"
        ) from error


def _share_of_rows(sharding: Any) -> tuple[int, tuple[int, int]]:
    """This process's number of parts, and its (rank, world). Replicas get the same rank."""
    starts = defaultdict(set)
    for device, (rows,) in sharding.devices_indices_map((sharding.num_devices,)).items():
        starts[device.process_index].add(rows.start or 0)
    groups = sorted({tuple(sorted(own)) for own in starts.values()})
    own = tuple(sorted(starts.get(jax.process_index(), ())))
    every = [start for group in groups for start in group]
    if len(every) > len(set(every)) or any(len(group) != len(own) for group in groups):
        raise ArgumentError(
            "the Sharding must give every process equally many rows, and any two processes "
            "either the same rows or different ones. Rearrange the devices of its mesh."
        )
    return len(own), (groups.index(own), len(groups))


def _narrowed(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """In JAX's dtype. JAX itself would wrap 64-bit numbers around without a word."""
    narrow: NDArray[Any] = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if narrow is not array and array.dtype.kind in "iu" and not np.array_equal(narrow, array):
        raise ArgumentError(
            f'"{name}" holds numbers too large for JAX\'s {narrow.dtype}. Leave it out of fields, '
            'or call jax.config.update("jax_enable_x64", True).'
        )
    return narrow
