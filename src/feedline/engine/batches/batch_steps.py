"""The last stage of making a batch: the steps that take all of it at once."""

from feedline.engine.batches.assemble import Batch, PerView
from feedline.errors import FeedlineError, SpecError, StepError
from feedline.plan.chain import Link
from feedline.steps.batch.step import BatchStep, WholeBatch
from feedline.steps.step import Refusal
from feedline.util.rng import Draws


def run_batch_steps(links: tuple[Link, ...], batch: WholeBatch, draws: Draws) -> Batch:
    """`draws` are those of the batch's samples."""
    per_view = [name for name, value in batch.fields.items() if isinstance(value, PerView)]
    rng = draws.together()
    for link in links:
        assert isinstance(link.step, BatchStep)
        try:
            link.step.apply(batch, rng.child(*link.key))
        except Refusal as refusal:
            raise SpecError(f"{link.label} takes {refusal.takes}. {refusal.remedy}") from None
        except FeedlineError:
            raise
        except Exception as error:
            first = [f"the batch that starts with {batch.name(int(i))}" for i in batch.indices[:1]]
            which = first[0] if first else "a batch without samples"
            cause = f"{type(error).__name__}: {error}"
            raise StepError(f"{link.label} failed on {which}: {cause}") from error
    return {
        name: PerView(value) if name in per_view and isinstance(value, list) else value
        for name, value in batch.fields.items()
    }
