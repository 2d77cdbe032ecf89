"""A Dask DataFrame, on whichever scheduler is active. Only each partition's small result travels."""

import io
import pickle
from collections.abc import Callable, Generator, Hashable, Sequence
from functools import reduce
from typing import Any, TypeVar

import cloudpickle
import dask
from dask.callbacks import Callback

from betahat.data.libraries import PandasTable
from betahat.data.results import DataFrame
from betahat.data.streams.source import Source
from betahat.data.table import Place, Table
from betahat.errors import already_warned
from betahat.support import parallel, progress

Result = TypeVar("Result")

_MERGED_AT_ONCE = 8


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


def _table(partition: Any, number: int) -> Table:
    table = PandasTable(partition, is_unshared=True)
    table.place = Place(f"partition {number}", number)
    return table


def _run(partition: Any, work: _Packed, partition_info: dict[str, Any]) -> Any:
    with parallel.serial_blas:
        return parallel.as_worker(work.unpacked(), _table(partition, partition_info["number"]))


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

    def parts(self, names: Sequence[str]) -> Generator[Table, None, None]:
        for number, partition in enumerate(self._columns(names).to_delayed()):
            yield _table(dask.delayed(_first_values)(partition).compute(), number)

    def _fold(
        self, names: Sequence[str], work: Callable[[Table], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        packed, merging = dask.delayed(_Packed(work)), dask.delayed(_Packed(merge))
        tasks = [
            dask.delayed(_run)(partition, packed, {"number": number})
            for number, partition in enumerate(self._columns(names).to_delayed())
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
            meta = work(_table(frame._meta, 0))  # noqa: SLF001
        return frame.map_partitions(_run, _Packed(work), meta=meta)


def _first_values(partition: Any) -> Any:
    """The first rows, and each column's first value."""
    if not len(partition):
        return partition
    return partition.iloc[
        sorted({*range(min(len(partition), 200)), *partition.notna().to_numpy().argmax(axis=0)})
    ]
