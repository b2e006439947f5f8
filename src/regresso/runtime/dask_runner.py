"""Passes as Dask graphs: a task for each part, and summaries that merge in a tree."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import cloudpickle
import dask
from dask.delayed import Delayed

from regresso import progress
from regresso.runtime.parts import Merge, Runner, merged

# A part larger than this is sent straight to a worker. A smaller one goes in the graph, so it can be made again.
HEAVY_BYTES = 1 << 20


def active_client() -> Any:
    """The dask.distributed client that Dask would use now, or None."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def _task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    return dask.delayed(function, pure=False)(*arguments)


def _shared(value: Any) -> Delayed:
    """One copy for all the tasks of a pass. Unlike scattered data, it can be made again if its worker dies."""
    return _task(cloudpickle.loads, cloudpickle.dumps(value))


def _as_task(item: Any) -> Delayed:
    """A part that carries its rows goes straight to a worker, as the scheduler would hold all of them in memory."""
    if isinstance(item, Delayed):
        return item
    packed = cloudpickle.dumps(item)
    return _task(
        cloudpickle.loads,
        active_client().scatter(packed, hash=False) if len(packed) > HEAVY_BYTES else packed,
    )


def _call(work: Callable[..., Any], *arguments: Any) -> Any:
    return work(*arguments)


def _merge_in_pairs(nodes: list[Delayed], merge: Merge) -> Delayed:
    """Merge neighbours until one summary is left, keeping the earlier on the left."""
    shared = _shared(partial(merged, merge))
    while len(nodes) > 1:
        unpaired = nodes[-1:] if len(nodes) % 2 else []
        nodes = [_task(_call, shared, *pair) for pair in zip(nodes[::2], nodes[1::2])] + unpaired
    return nodes[0]


def _compute(
    step: str, leaves: list[Delayed], root: Delayed, kept: Sequence[Delayed] = ()
) -> tuple[Any, list[Any]]:
    """The root's value, and handles to the values that are `kept`. Progress is the share of `leaves` done."""
    if (client := active_client()) is None:
        return root.compute(), list(kept)
    from distributed import as_completed

    # Waiting on the leaves themselves would hold every summary in memory, so a tiny task follows each one.
    result, *futures = client.compute(
        [root, *kept, *(_task(id, leaf) for leaf in leaves)], optimize_graph=False
    )
    for done, _ in enumerate(as_completed([result, *futures[len(kept) :]], loop=client.loop), 1):
        if result.status in ("error", "cancelled", "lost"):
            break
        progress.report(step, min(1.0, done / len(leaves)))
    return result.result(), futures[: len(kept)]


class DaskRunner(Runner):
    """Handles are delayed values or futures. The workers keep the parts, and remake any that are lost."""

    def reduce(self, handles: Sequence[Any], work: Callable[[Any, int], Any], merge: Merge) -> Any:
        shared = _shared(work)
        leaves = [_task(_call, shared, handle, at) for at, handle in enumerate(handles)]
        return _compute("Passing over the rows", leaves, _merge_in_pairs(leaves, merge))[0]

    def keep(
        self, items: Iterable[Any], work: Callable[[Any, int], tuple[Any, Any]], merge: Merge
    ) -> tuple[list[Any], Any]:
        shared = _shared(work)
        pairs = [_task(_call, shared, _as_task(item), at) for at, item in enumerate(items)]
        values = [_task(itemgetter(0), pair) for pair in pairs]
        leaves = [_task(itemgetter(1), pair) for pair in pairs]
        summary, handles = _compute("Reading", leaves, _merge_in_pairs(leaves, merge), values)
        return handles, summary
