"""A Dask DataFrame, on whichever scheduler is active. Only each partition's small result travels."""

import io
import pickle
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, TypeVar

import cloudpickle
import dask
import numpy as np
from dask.callbacks import Callback

from betahat.data.libraries import PandasTable
from betahat.data.results import DataFrame
from betahat.data.streams.source import Source, part_rows, placed
from betahat.data.table import Table
from betahat.errors import already_warned
from betahat.support import parallel, progress

Result = TypeVar("Result")

_MERGED_AT_ONCE = 8
# Just under the size from which glibc maps an allocation by itself. The most make 60 MB.
_BLOCK_BYTES = 120_000
_MOST_BLOCKS = 500


class _WithoutSources(cloudpickle.Pickler):  # type: ignore[misc]
    """Work refers to its model and so to the whole frame, of which a worker needs only its partition."""

    def reducer_override(self, value: object) -> Any:
        return (type(None), ()) if isinstance(value, Source) else super().reducer_override(value)


class _Packed:
    """A function, pickled once for all the tasks."""

    def __init__(self, function: Callable[..., Any]) -> None:
        _WithoutSources(file := io.BytesIO()).dump(function)
        self._bytes = file.getvalue()

    def unpacked(self) -> Any:
        return pickle.loads(self._bytes)


def _tables(parts: Iterable[Any], number: int) -> Iterator[Table]:
    return placed((PandasTable(part, is_unshared=True) for part in parts), f"partition {number}", number)


@contextmanager
def _reusing_memory(rows: int) -> Iterator[None]:
    """Hold a gap open in the heap, where each chunk's arrays can take the place of the last one's.

    Dask starts its workers with MALLOC_TRIM_THRESHOLD_. glibc then gets new pages from the system for every
    array that fits no gap, which triples the time of a pass. Freeing the last block returns them all.
    """
    last = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(min(rows // 50, _MOST_BLOCKS))][-1:]
    yield
    del last


def _fold_partition(partition: Any, number: int, work: _Packed, merge: _Packed) -> Any:
    size = part_rows(partition.shape[1])
    parts = (partition.iloc[start : start + size] for start in range(0, len(partition) or 1, size))
    with _reusing_memory(len(partition)), parallel.serial_blas:
        return reduce(
            merge.unpacked(), map(partial(parallel.as_worker, work.unpacked()), _tables(parts, number))
        )


def _map_partition(partition: Any, work: _Packed, partition_info: dict[str, Any]) -> Any:
    with _reusing_memory(len(partition)), parallel.serial_blas:
        return parallel.as_worker(work.unpacked(), *_tables([partition], partition_info["number"]))


def _merge(merge: _Packed, *results: Any) -> Any:
    # A merge may write into its first argument, which Dask would need again if this task were repeated.
    return reduce(merge.unpacked(), results[1:], pickle.loads(cloudpickle.dumps(results[0])))


class DaskSource(Source):
    library = "pandas"
    remedy = "To hold it in memory, call its compute() first."

    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns)
        self._frame = frame.copy()

    @property
    def identity(self) -> Hashable:
        return str(dask.base.tokenize(self._frame))

    def _columns(self, names: Sequence[str]) -> Any:
        return self._frame[[label for label in self._frame.columns if str(label) in names]]

    def _partitions(self, names: Sequence[str]) -> Any:
        # Dask would join more files into a partition when fewer columns are read, and so move the rows.
        with dask.config.set({"optimization.tune.active": False}):
            return self._columns(names).to_delayed()

    def parts(self, names: Sequence[str]) -> Generator[Table, None, None]:
        for number, partition in enumerate(self._partitions(names)):
            yield from _tables([dask.delayed(_first_values)(partition).compute()], number)

    def _fold(
        self, names: Sequence[str], work: Callable[[Table], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        packed, merging = dask.delayed(_Packed(work)), dask.delayed(_Packed(merge))
        tasks = [
            dask.delayed(_fold_partition)(partition, number, packed, merging)
            for number, partition in enumerate(self._partitions(names))
        ]
        while len(tasks) > 1:
            starts = range(0, len(tasks), _MERGED_AT_ONCE)
            tasks = [dask.delayed(_merge)(merging, *tasks[k : k + _MERGED_AT_ONCE]) for k in starts]
        with progress.task("betahat") as task:

            def show(key: object, result: object, graph: Any, state: Any, worker: object) -> None:
                done = len(state["finished"])
                left = sum(len(state[stage]) for stage in ("ready", "waiting", "running"))
                task.show_pass(done, done + left, f"pass {self.passes}", "task")

            # Only the local schedulers take callbacks. A cluster has its dashboard.
            total: Result = tasks[0].compute(callbacks=[Callback(posttask=show)._callback])  # noqa: SLF001
        return total

    def _mapped(self, names: Sequence[str], work: Callable[[Table], DataFrame]) -> DataFrame:
        frame = self._columns(names)
        with already_warned():
            meta = work(*_tables([frame._meta], 0))  # noqa: SLF001
        return frame.map_partitions(_map_partition, _Packed(work), meta=meta)


def _first_values(partition: Any) -> Any:
    """The first rows, and each column's first value."""
    if not len(partition):
        return partition
    return partition.iloc[
        sorted({*range(min(len(partition), 200)), *partition.notna().to_numpy().argmax(axis=0)})
    ]
