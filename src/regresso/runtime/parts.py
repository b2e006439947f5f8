"""A sequence of parts, and running a pass over it in this process.

A pass makes a small summary of each part, and merges the summaries in order. A handle stands for a part that
need not be in memory: it is the part itself, its place in a temporary file, or a Dask value.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from regresso import progress
from regresso.runtime.spool import Spool, Spooled

Part = TypeVar("Part")
Other = TypeVar("Other")
Result = TypeVar("Result")
Merge = Callable[[Any, Any], Any]
# Parsing alternates between threaded and serial steps, so two parts at once keep the cores busy.
READ_AHEAD = 2


def merged(merge: Merge, earlier: Any, later: Any) -> Any:
    """`merge(earlier, later)`, where None is the summary of a part that adds nothing."""
    if earlier is None:
        return later
    return earlier if later is None else merge(earlier, later)


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def _load(handle: Any) -> Any:
    if isinstance(handle, Spooled):
        return handle.load()
    return handle.compute() if is_dask(handle) else handle


class Runner:
    """Works through parts in order, and keeps them in a temporary file.

    `work` is given a part and its position. Merges always have the earlier summary on the left.
    """

    def reduce(self, handles: Sequence[Any], work: Callable[[Any, int], Any], merge: Merge) -> Any:
        """The merged summaries that `work` makes of the parts."""
        summary = None
        for at, handle in enumerate(handles):
            summary = merged(merge, summary, work(_load(handle), at))
            if len(handles) > 1:
                progress.report("Passing over the rows", (at + 1) / len(handles))
        return summary

    def keep(
        self, items: Iterable[Any], work: Callable[[Any, int], tuple[Any, Any]], merge: Merge
    ) -> tuple[list[Any], Any]:
        """`work` gives a value to keep and a summary. Return handles to the values, and the merged summary."""
        spool = Spool()
        handles = []
        summary = None
        for value, own in _starmap_ahead(lambda at, item: work(_load(item), at), enumerate(items)):
            handles.append(spool.put(value))
            summary = merged(merge, summary, own)
        return handles, summary


def _starmap_ahead(work: Callable[..., Result], arguments: Iterable[tuple]) -> Iterator[Result]:
    """As `itertools.starmap`, but on threads that work a few items ahead of the consumer."""
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(READ_AHEAD) as pool:
        for given in arguments:
            waiting.append(pool.submit(work, *given))
            if len(waiting) == READ_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@dataclass(frozen=True)
class Parts(Generic[Part]):
    """Parts that can be passed over many times. `prepare` makes each from what its handle holds, in every pass.

    Functions may be sent to other machines, so they must not close over rows, or over the `Parts` itself.
    """

    handles: Sequence[Any]
    runner: Runner = field(default_factory=Runner)
    prepare: Callable[[Any, int], Part] = lambda value, at: value

    def map(self, change: Callable[[Part], Other]) -> "Parts[Other]":
        """The parts with `change` applied. Nothing is computed or stored until a pass."""
        return self.map_numbered(lambda part, at: change(part))

    def map_numbered(self, change: Callable[[Part, int], Other]) -> "Parts[Other]":
        """As `map`, but `change` is also given the part's position."""
        prepare = self.prepare
        return replace(self, prepare=lambda value, at: change(prepare(value, at), at))  # type: ignore[return-value, arg-type]

    def reduce(
        self,
        work: Callable[[Part], Result | None],
        merge: Callable[[Result, Result], Result] = operator.add,
    ) -> Result:
        """One pass: the merged results of `work` on each part."""
        return self.runner.reduce(self.handles, self.map(work).prepare, merge)

    def gather(self, work: Callable[[Part], Result]) -> list[Result]:
        """One pass: the result of `work` on each part, in order."""
        return self.reduce(lambda part: [work(part)])
