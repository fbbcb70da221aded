"""Group commit: many callers' operations in one transaction, each with an outcome of its own."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import ConfigError, ReviewError, StoreError
from .database import Database, Disconnected, Unavailable

Handler = Callable[[Database, list[Any]], Sequence[Any]]
"""Does a group's operations of one kind together, and returns an outcome for each. It changes
nothing but the database, because it is run again if its transaction is rolled back."""


@dataclass(slots=True, repr=False)
class Job:
    handler: Handler
    operation: Any
    writes: bool = True
    insists: bool = False
    """It reports what has already happened, so it is kept through an outage and written after."""
    future: Future[Any] = field(default_factory=Future)

    def settle(self, outcome: Any) -> None:
        try:
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)
        except InvalidStateError:
            pass  # Its caller was told of an outage earlier.


def one_by_one(db: Database, queries: list[Callable[[Database], Any]]) -> list[Any]:
    """The handler for plain functions. One that raises `ReviewError` must not have written."""
    outcomes = []
    for query in queries:
        try:
            outcomes.append(query(db))
        except ReviewError as error:
            outcomes.append(error.copy())
    return outcomes


class Committer:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.interrupted = False

    def commit(self, jobs: list[Job]) -> str | None:
        """Settle `jobs`. In an outage, return its cause and leave in `jobs` the unwritten ones."""
        self.interrupted = False
        was_connected = self.db.connected
        try:
            try:
                self._commit_or_isolate(jobs)
            except Disconnected:
                if not was_connected or self.interrupted or not jobs:
                    raise
                self.db.close()  # The server may have restarted while we were idle.
                self._commit_or_isolate(jobs)
        except Exception as error:
            self.db.close()
            return self._describe(error)
        return None

    def _commit_or_isolate(self, jobs: list[Job]) -> None:
        if self._transact(jobs) is None:
            return
        while jobs:
            alone = [jobs.pop(0)]
            try:
                if failure := self._transact(alone):
                    alone.pop().settle(StoreError(failure))
            finally:
                jobs[:0] = alone

    def _transact(self, jobs: list[Job]) -> str | None:
        """Commit and remove all of `jobs`, or roll back and return what went wrong with one."""
        db, writes = self.db, any(job.writes for job in jobs)
        if not db.connected:
            db.connect()
        if writes:
            db.begin()
        db.now, db.erased = db.clock(), False
        try:
            outcomes = self._run(jobs)
        except Unavailable:
            raise
        except Exception as error:
            if self.interrupted:
                raise
            if writes:
                db.execute("ROLLBACK")
            return self._describe(error)
        jobs.clear()  # Even a commit that fails may have taken effect, so none is repeated.
        try:
            if writes:
                db.execute("COMMIT")
        except Exception as error:
            outcomes = [(job, StoreError(self._describe(error))) for job, _ in outcomes]
            raise
        else:
            if db.erased:
                db.scrub()
        finally:
            for job, outcome in outcomes:
                job.settle(outcome)
        return None

    def _run(self, jobs: list[Job]) -> list[tuple[Job, Any]]:
        kinds: dict[Handler, list[Job]] = {}
        for job in jobs:
            kinds.setdefault(job.handler, []).append(job)
        outcomes: list[tuple[Job, Any]] = []
        # Plain functions go last, so that a listing sees the writes that were asked for before it.
        for handler in sorted(kinds, key=lambda handler: handler is one_by_one):
            alike = kinds[handler]
            outcomes += zip(alike, handler(self.db, [job.operation for job in alike]), strict=True)
        return outcomes

    def _describe(self, error: Exception) -> str:
        """Only our own messages are shown: any other can quote stored content."""
        if isinstance(error, ConfigError):
            return error.message
        if isinstance(error, Unavailable):
            return str(error)
        return f"an operation on {self.db.name} failed with {type(error).__name__}"
