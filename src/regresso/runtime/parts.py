"""A sequence of parts, and running a pass over it in this process."""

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
Summary = TypeVar("Summary")
Merge = Callable[[Any, Any], Any]
# Parsing alternates between threaded and serial steps, so two parts at once keep the cores busy.
READ_AHEAD = 2


def merged(merge: Merge, earlier: Any, later: Any) -> Any:
    """None is the summary of a part that has nothing to say."""
    return later if earlier is None else earlier if later is None else merge(earlier, later)


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def _value(handle: Any) -> Any:
    if isinstance(handle, Spooled):
        return handle.load()
    return handle.compute() if is_dask(handle) else handle


class Runner:
    """Works through parts in order, and keeps them in a temporary file.

    `work` is given a part and its position. Merges always have the earlier summary on the left.
    """

    def reduce(self, handles: Sequence[Any], work: Callable[[Any, int], Any], merge: Merge) -> Any:
        summary = None
        for at, handle in enumerate(handles):
            summary = merged(merge, summary, work(_value(handle), at))
            if len(handles) > 1:
                progress.report("Passing over the rows", (at + 1) / len(handles))
        return summary

    def keep(
        self, items: Iterable[Any], work: Callable[[Any, int], tuple[Any, Any]], merge: Merge
    ) -> tuple[list[Any], Any]:
        """`work` gives a value to keep and a summary. Return handles to the values, and the merged summary."""
        spool, handles, summary = Spool(), [], None
        for value, own in _ahead(lambda at, item: work(_value(item), at), enumerate(items)):
            handles.append(spool.put(value))
            summary = merged(merge, summary, own)
        return handles, summary


def _ahead(work: Callable[..., Summary], arguments: Iterable[tuple]) -> Iterator[Summary]:
    """`starmap`, a few steps ahead of its consumer."""
    waiting: deque[Future[Summary]] = deque()
    with ThreadPoolExecutor(READ_AHEAD) as pool:
        for given in arguments:
            waiting.append(pool.submit(work, *given))
            if len(waiting) == READ_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@dataclass(frozen=True)
class Parts(Generic[Part]):
    """`prepare` makes a part from what its handle holds, anew in every pass.

    Functions may be sent to other machines, so they must not close over rows, or over the `Parts` itself.
    """

    handles: Sequence[Any]
    runner: Runner = field(default_factory=Runner)
    prepare: Callable[[Any, int], Part] = lambda value, at: value

    def map(self, change: Callable[[Part], Other]) -> "Parts[Other]":
        return self.map_numbered(lambda part, at: change(part))

    def map_numbered(self, change: Callable[[Part, int], Other]) -> "Parts[Other]":
        """`change` is also given the part's position."""
        prepare = self.prepare
        return replace(self, prepare=lambda value, at: change(prepare(value, at), at))  # type: ignore[return-value, arg-type]

    def reduce(
        self,
        work: Callable[[Part], Summary | None],
        merge: Callable[[Summary, Summary], Summary] = operator.add,
    ) -> Summary:
        return self.runner.reduce(self.handles, self.map(work).prepare, merge)

    def gather(self, work: Callable[[Part], Summary]) -> list[Summary]:
        return self.reduce(lambda part: [work(part)])
