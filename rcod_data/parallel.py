"""Order-preserving parallel maps, with progress reporting."""

import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched

from rcod_data.errors import RcodError
from rcod_data.progress import track_progress

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
"""The variables that disable the thread pools of NumPy and OpenCV, if set before their import."""

_MAX_BATCH_SIZE = 50
_MIN_BATCHES_PER_WORKER = 16  # so that the workers finish at about the same time
_PENDING_TASKS_PER_WORKER = 4
# A new interpreter takes 0.2 s to import NumPy and OpenCV, and a fork takes milliseconds.
_MIN_ITEMS_PER_SPAWNED_WORKER = 250
_MIN_ITEMS_PER_FORKED_WORKER = 20
_PARENT_POLL_SECONDS = 0.2
_MALLOC_WARMUP_BYTES = 30 << 20


def get_worker_count(jobs: int | None) -> int:
    """Return `jobs`, or the number of cores available to this process if it is None.

    Raises:
        RcodError: If `jobs` is less than 1.
    """
    if jobs is None:
        return os.process_cpu_count() or 1
    if jobs < 1:
        raise RcodError(f"--jobs must be >= 1, got {jobs}.")
    return jobs


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], jobs: int | None, label: str = ""
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, computed on threads.

    Args:
        function: A function that spends its time in compiled code that releases the GIL.
        items: The arguments.
        jobs: The number of threads, by default one per core.
        label: The description in the progress report. An empty label disables it.
    """
    worker_count = get_worker_count(jobs)
    pool = ThreadPoolExecutor(worker_count)
    try:
        results = pool.map(function, items, buffersize=_PENDING_TASKS_PER_WORKER * worker_count)
        yield from track_progress(results, len(items), label)
    finally:
        pool.shutdown(cancel_futures=True)


def map_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], jobs: int | None, label: str = ""
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, computed in processes, or on threads if few.

    The caller's script is never imported again, so it needs no `__main__` guard.

    Args:
        function: A module-level function, or a `partial` of one.
        items: The arguments, which must be picklable, as must the results.
        jobs: The number of processes, by default one per core.
        label: The description in the progress report. An empty label disables it.

    Raises:
        RcodError: If a worker process is killed.
    """
    use_fork = _is_fork_safe()
    min_item_count = _MIN_ITEMS_PER_FORKED_WORKER if use_fork else _MIN_ITEMS_PER_SPAWNED_WORKER
    worker_count = min(get_worker_count(jobs), len(items) // min_item_count)
    if worker_count < 2:
        yield from map_threads(function, items, jobs, label)
        return
    batch_size = min(len(items) // (_MIN_BATCHES_PER_WORKER * worker_count) + 1, _MAX_BATCH_SIZE)
    batches = batched(items, batch_size, strict=False)
    pool, kill_workers = _create_process_pool(worker_count, use_fork=use_fork)
    try:
        with _defer_keyboard_interrupt(start_resource_tracker=not use_fork):
            pool.submit(int)  # starts the workers
        results = _map_batches(pool, function, batches, _PENDING_TASKS_PER_WORKER * worker_count)
        yield from track_progress(results, len(items), label)
    except BrokenExecutor as error:
        raise RcodError(
            "A worker process was killed, possibly for lack of memory. Previous results are "
            "unchanged. Run the command again, with a lower --jobs if this recurs."
        ) from error
    except BaseException:
        kill_workers()
        raise
    finally:
        pool.shutdown()


def _is_fork_safe() -> bool:
    """Return whether this is a single-threaded Linux process, so a fork inherits no held lock."""
    return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1


def _create_process_pool(
    worker_count: int, *, use_fork: bool
) -> tuple[Executor, Callable[[], None]]:
    """Return a process pool, and a function that kills its workers."""
    if use_fork:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        pool = ProcessPoolExecutor(
            worker_count, get_context("fork"), _initialize_worker, (os.getpid(),)
        )
        return pool, pool.kill_workers
    import loky

    loky_pool = loky.ProcessPoolExecutor(
        worker_count,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=SINGLE_THREAD_ENVIRONMENT,
    )
    return loky_pool, lambda: loky_pool.shutdown(kill_workers=True)


@contextmanager
def _defer_keyboard_interrupt(*, start_resource_tracker: bool) -> Iterator[None]:
    """Block SIGINT in the block. Workers inherit the mask, so none prints a start-up traceback."""
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    if start_resource_tracker:
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # starting it later would unblock the signal
    received_signals = []
    previous_handler = signal.signal(signal.SIGINT, lambda *_: received_signals.append(True))
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        signal.signal(signal.SIGINT, previous_handler)
        if received_signals:
            signal.raise_signal(signal.SIGINT)


def _map_batches[Item, Result](
    pool: Executor,
    function: Callable[[Item], Result],
    batches: Iterable[Sequence[Item]],
    max_pending: int,
) -> Iterator[Result]:
    # `Executor.map` cancels its futures on Ctrl-C, for which loky prints a traceback.
    pending: deque[Future[list[Result]]] = deque()
    for batch in batches:
        pending.append(pool.submit(_map_batch, function, batch))
        if len(pending) > max_pending:
            yield from pending.popleft().result()
    while pending:
        yield from pending.popleft().result()


def _map_batch[Item, Result](
    function: Callable[[Item], Result], batch: Sequence[Item]
) -> list[Result]:
    return [function(item) for item in batch]


def _initialize_worker(parent_pid: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    warnings.filterwarnings("ignore", module="PIL")
    if cv2 := sys.modules.get("cv2"):  # imported before a fork, so without the environment
        cv2.setNumThreads(1)
    # After freeing a block this large, glibc reuses smaller ones instead of mapping new pages.
    bytes(_MALLOC_WARMUP_BYTES)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()
