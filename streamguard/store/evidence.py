"""The evidence log: one chain of records, however many processes write to it.

An entry is one line of ASCII JSON, `{"seq":N,"previous":HASH,"record":{...}}`, and its hash is the
SHA-256 of that line. The store keeps the newest hash, so a change to the last entry shows too.
"""

import hashlib
import json
from typing import Any

from ..core.decision import Verdict
from ..core.errors import StoreError
from ..core.records import Evidence
from ..core.waiting import result_of
from .columns import key, quick_json, row_limit
from .database import Database, where
from .groups import Job
from .worker import Session

Prepared = tuple[str, str, str, str, str]
"""The look-up columns, and the record's JSON."""

_KEPT = "SELECT entry FROM streamguard_evidence WHERE seq > (SELECT base_seq FROM streamguard_meta)"


def hash_of(entry: str) -> str:
    return hashlib.sha256(entry.encode()).hexdigest()


def look_up_columns(record: Evidence) -> tuple[str, str, str, str]:
    return key(record.id), key(record.task_id), key(record.kind), key(record.verdict)


def prepare(record: Evidence) -> Prepared:
    return (*look_up_columns(record), quick_json(record))


def record_in(entry: dict[str, Any]) -> Evidence:
    record = Evidence(**entry["record"])
    record.remote_records = tuple(record.remote_records)
    return record


def append_all(db: Database, records: list[Prepared]) -> list[None]:
    seq, digest = db.head
    rows = []
    for id_, task, kind, verdict, record in records:
        seq += 1
        entry = f'{{"seq":{seq},"previous":"{digest}","record":{record}}}'
        digest = hash_of(entry)
        rows.append((seq, id_, task, kind, verdict, entry))
    db.insert("streamguard_evidence", rows)
    db.execute("UPDATE streamguard_meta SET head_seq = ?, head_hash = ?", seq, digest)
    db.head = (seq, digest)
    return [None] * len(records)


class DurableEvidence:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def append(self, evidence: Evidence) -> None:
        try:
            job = Job(append_all, prepare(evidence))
        except (TypeError, ValueError, RecursionError):
            job = None
        if job is None:
            raise StoreError("the evidence holds a value that is not JSON")
        await result_of(self._session.submit(job))

    async def get(self, evidence_id: str) -> Evidence | None:
        def read(db: Database) -> Evidence | None:
            rows = db.execute(f"{_KEPT} AND id = ? ORDER BY seq DESC", key(evidence_id))
            return record_in(json.loads(rows[0][0])) if rows else None

        return await self._session.read(read)

    async def list(
        self,
        *,
        task_id: str | None = None,
        kind: str | None = None,
        verdict: Verdict | None = None,
        limit: int = 100,
    ) -> list[Evidence]:
        task = None if task_id is None else key(task_id)
        conditions, values = where(task=task, kind=kind and key(kind), verdict=verdict)
        query = f"{_KEPT}{conditions} ORDER BY seq DESC LIMIT ?"

        def read(db: Database) -> list[Evidence]:
            rows = db.execute(query, *values, row_limit(limit))
            records = [record_in(json.loads(entry)) for (entry,) in rows]
            for record in records:
                record.content = None
            return records

        return await self._session.read(read)
