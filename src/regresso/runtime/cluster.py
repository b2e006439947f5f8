"""Running a whole job on dask.distributed.

The job itself runs on a worker, which hands its passes over the rows to the other workers. So only the result
reaches the client.
"""

import logging
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from typing import Any, TypeVar

from regresso import progress
from regresso.errors import RegressoError
from regresso.runtime.parts import Runner, is_dask

Result = TypeVar("Result")

# A running scheduler answers at once, so a wrong address can be reported soon.
CONNECT_SECONDS = 3
# Workers may still be starting, so they are given longer.
WORKER_SECONDS = 30
# A nanny replaces a worker that died within a few seconds, so a fit waits this long once it has none.
LOST_SECONDS = 10
# How often a running fit looks at the cluster's workers.
WATCH_SECONDS = 1
# A job starts again this many times after losing rows with a worker. A fault that recurs should not loop for ever.
RESTARTS = 2


def client_of(data: Any) -> Any:
    """The client on which Dask would compute `data`, if it is a Dask collection and there is one."""
    if not is_dask(data):
        return None
    from regresso.runtime.dask_runner import active_client

    return active_client()


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """Processes that are started inside this block ignore Ctrl-C.

    A terminal sends it to every child, but workers should be stopped in order, by closing their cluster.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def _client(scheduler: Any) -> Iterator[Any]:
    """A client for `scheduler`. Whatever is started here, and nothing else, is closed afterwards."""
    try:
        import distributed
    except ImportError as error:
        raise RegressoError(
            'A scheduler needs Dask. Install it with: pip install "regresso[dask]"'
        ) from error
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    with ExitStack() as stack:
        if scheduler == "local":
            with _ignoring_interrupts():
                scheduler = stack.enter_context(
                    distributed.LocalCluster(
                        threads_per_worker=1,
                        host="127.0.0.1",
                        dashboard_address=None,
                        silence_logs=logging.CRITICAL,
                    )
                )
        try:
            client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise RegressoError(
                f"Cannot reach a Dask scheduler at {scheduler}. Check that one is running there, and that the "
                "address is like tcp://HOST:8786; or use `local`."
            ) from error
        yield stack.enter_context(client)


def _on_worker(job: Callable[[Runner], Result], channel: str) -> Result:
    """Run the job. `channel` names both the topic that carries its progress and the event that stops it."""
    from distributed import Event, worker_client

    from regresso.runtime.dask_runner import DaskRunner

    with worker_client() as client, client.as_current():
        stopped = Event(channel, client)

        def relay(step: str, share: float | None) -> None:
            if stopped.is_set():
                raise RegressoError("The fit was stopped.")
            client.log_event(channel, (step, share))

        with progress.listening(relay):
            for _ in range(RESTARTS):
                with suppress(CancelledError):  # A worker died with rows that had been sent to it.
                    return job(DaskRunner())
            return job(DaskRunner())


def _require_same_versions(client: Any) -> None:
    """Code that is pickled under one version may fail to load under another, and Dask would then wait for ever."""
    found = client.get_versions(packages=["regresso"])

    def versions(about: Any) -> dict[str, str]:
        python = ".".join(about["packages"]["python"].split(".")[:2])
        return {"Python": f"Python {python}", "regresso": f"regresso {about['packages'].get('regresso')}"}

    machines = {"The scheduler": found["scheduler"]} | {
        f"Worker {at}": about for at, about in found["workers"].items()
    }
    for machine, about in machines.items():
        for name, own in versions(found["client"]).items():
            if "packages" in about and (theirs := versions(about)[name]) != own:
                raise RegressoError(
                    f"{machine} has {theirs.replace('regresso None', 'no regresso')}, but this machine has {own}. "
                    "Install the same Python and regresso on every machine of the cluster."
                )


def _result(client: Any, future: Any) -> Any:
    """Wait for the future, as long as there are workers that could finish it."""
    checked, last_seen = set(client.nthreads()), time.monotonic()
    while True:
        with suppress(TimeoutError):
            future.exception(WATCH_SECONDS)
            break
        if workers := set(client.nthreads()):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > LOST_SECONDS:
            raise RegressoError("Every worker was lost during the fit. Check their logs and memory limit.")
        if workers - checked:
            _require_same_versions(client)
            checked |= workers
    return future.result()


def run_on(scheduler: Any, job: Callable[[Runner], Result]) -> Result:
    """The result of `job`, run on a cluster. `scheduler` is an address, "local", a cluster or a client."""
    with _client(scheduler) as client:
        import distributed

        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError as error:
            raise RegressoError(
                f"The scheduler has had no worker for {WORKER_SECONDS} seconds. Start one with `dask worker ADDRESS`."
            ) from error
        _require_same_versions(client)
        channel = f"regresso-{uuid.uuid4().hex}"
        # Events arrive on the client's own thread, and the listener for progress lives in this thread's context.
        context = copy_context()
        client.subscribe_topic(channel, lambda event: context.run(progress.report, *event[1]))
        # The job is wrapped so that Dask does not compute a collection inside it.
        future = client.submit(lambda: _on_worker(job, channel), key=channel)
        try:
            return _result(client, future)
        except KeyboardInterrupt:
            distributed.Event(channel, client).set()
            raise
        except distributed.KilledWorker as error:
            raise RegressoError(
                "Workers died repeatedly on one task. Check their logs and memory limit."
            ) from error
        except ImportError as error:
            raise RegressoError(
                f"A worker could not run the fit ({error}). Install the same regresso on every worker."
            ) from error
        except (CancelledError, distributed.core.CommClosedError) as error:
            raise RegressoError("The connection to the scheduler was lost during the fit.") from error
        finally:
            if client.status == "running":
                client.unsubscribe_topic(channel)
                future.cancel()  # A worker that comes later must not take up a fit that has failed.
