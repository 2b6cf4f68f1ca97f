"""Looks at a dataset's pixels where a plan depends on them: their depth, and their scale."""

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.raw_samples import raw_samples, spread
from feedline.engine.builder import make_one
from feedline.errors import SampleError, SpecError
from feedline.plan.chain import Chain
from feedline.plan.depth import Depth, ending
from feedline.plan.planner import Plans
from feedline.plan.scale import require_unit_scale, scale_use, scale_uses
from feedline.steps.python import Map

_TRIED_SAMPLES = 16


def decide_depth(chain: Chain, data: Dataset) -> Depth:
    return _kept_depth(chain, data)._replace(scale_uses=scale_uses(chain))


def _kept_depth(chain: Chain, data: Dataset) -> Depth:
    if data.spec.as_levels().dtype not in ("uint8", "bytes"):
        return Depth(bool(ending(chain, data.spec).in_floats))
    in_floats, functions = ending(chain, data.spec)
    if in_floats is False or not functions:
        return Depth(bool(in_floats))
    share = data.deep_share()
    if not share or not (in_floats or _gives_floats(chain, data)):
        return Depth(bool(in_floats), of_data=False)
    for link in functions:
        if isinstance(link.step, Map) and link.step.is_for_8_bits:
            if share < 0.5:  # A few strays among photos are no reason to refuse.
                return Depth(False, of_data=False)
            raise SpecError(
                f"the images have more than 8 bits, which {link.label} would lose or clip. Put "
                'ToDtype("uint8", scale=True) before it to work with 8 bits, or Rescale(0, 1) if '
                "it takes floats."
            )
    return Depth(True, of_data=True)


def require_known_scale(chain: Chain, data: Dataset) -> None:
    is_unknown = data.spec.range is None and "float" in data.spec.dtype
    if is_unknown and (reader := scale_use(chain).unit_reader):
        for sample in raw_samples(data, spread(len(data), _TRIED_SAMPLES)):
            if isinstance(sample.image, np.ndarray):
                origin = f"the values of {data.locate(sample.index)}"
                remedy = "with {} in from_arrays, from_sequence or the call of the pipeline."
                require_unit_scale(sample.image, reader, origin, remedy)


def _gives_floats(chain: Chain, data: Dataset) -> bool:
    """Whether the chain's functions make floats of an 8-bit sample."""
    plans = Plans(chain, data.spec, data.schema, None, Depth())
    for index in spread(len(data), _TRIED_SAMPLES).tolist():
        try:
            image = make_one(data, plans, 0, index, "").get("image")
        except SampleError:  # Perhaps for values that uint8 cannot hold.
            continue
        views = image if isinstance(image, list) else [image]
        return all(getattr(view, "dtype", None) != np.uint8 for view in views)
    return True
