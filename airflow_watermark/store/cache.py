"""What the ledger remembers of one table's commits. Without a ledger, or with one that is down, nothing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from airflow_watermark._lazy import lazy
from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.abilities import HistoryLog, LandmarkLog
from airflow_watermark.model.commits import UNLISTED, Anchor, CommitKey, Entry, Position
from airflow_watermark.model.log import Log
from airflow_watermark.store.contract import CachedCommit, Ledger, Memory

T = TypeVar("T")

_FIRST_PAGE = 16


class CommitCache:
    """Reads newest first, and only as far back as it is asked. For one thread."""

    def __init__(
        self, store: Callable[[], Ledger | None], log: Log, fault: WatermarkError | None = None
    ) -> None:
        self.fault = fault
        self._store = store
        self._log = log
        self._by_key: dict[CommitKey, CachedCommit] = {}
        self._by_id: dict[int, list[CachedCommit]] = {}
        self._loaded = 0
        #: Every remembered commit from here on has been loaded. None until the first page.
        self._down_to: Position | None = None

    def read(self, query: Callable[[Ledger], T], default: T) -> T:
        """``default`` without a ledger, and from its first fault on."""
        try:
            return default if self.fault or (store := self._store()) is None else query(store)
        except WatermarkError as fault:
            self.fault = fault
            return default

    @property
    def is_available(self) -> bool:
        return self.read(lambda store: True, False)

    @lazy
    def memory(self) -> Memory:
        return self.read(lambda store: store.memory(self._log.identity), Memory())

    def document(self, name: str) -> bytes | None:
        identity = self._log.identity
        return self.read(lambda store: store.documents(name, [identity]).get(identity), None)

    def get(self, key: CommitKey) -> CachedCommit | None:
        while key not in self._by_key and (self._down_to is None or self._down_to >= key.position):
            if not self._load_more():
                break
        return self._by_key.get(key)

    def parent_of(self, entry: Entry) -> CachedCommit | None:
        """Also where expiry has erased the parent's id."""
        known = self.get(entry.key)
        parent = known.parent if known and entry.parent is None else entry.parent
        if parent is not None:
            return self._find(parent)
        last = None if known else self.memory.through
        follows = last is not None and 0 < last.position.sequence == entry.position.sequence - 1
        return self.last_seen() if follows else None

    def last_seen(self) -> CachedCommit | None:
        """The newest commit that a publisher saw, unless a rollback has since undone it."""
        last = self.memory.through
        return None if last is None or self._is_last_lost() else self.get(last)

    def chain(self, start: CachedCommit | None) -> Iterator[CachedCommit]:
        """It and its remembered ancestors, newest first."""
        met = set()
        while start is not None and start.key not in met:
            met.add(start.key)
            yield start
            start = None if start.parent is None else self._find(start.parent)

    def descends_from(self, anchor: Anchor) -> bool | None:
        """The log's own answer, unless expiry has cut it short and what is remembered knows better."""
        seen = self._precedes_last_seen(anchor) or self._log.descends_from(anchor.snapshot_id, anchor)
        if seen or anchor.table_uuid != self._log.identity:
            return seen
        retention = self._log.retention()
        # Format 1 orders commits by their writers' clocks, so there a later one can seem to be older.
        if retention is None or (anchor.position.sequence and retention.oldest.position <= anchor.position):
            return seen
        # Past commits that expired unseen, an id proves nothing: Paimon may have given it out again.
        is_unseen = self.get(retention.oldest.key) is None
        if is_unseen and isinstance(self._log, LandmarkLog) and self._log.has_lost_rows(anchor):
            return False
        last, passed_unlisted = self.memory.through, False
        start = self.parent_of(retention.oldest)
        # Commits have expired unseen since the last one that was seen, which the anchor came no later than.
        has_gap = start is None and last and anchor.position <= last.position < retention.oldest.position
        if has_gap and last and self._trace(self.last_anchor):
            start, has_gap = self.get(last), False
        for commit in self.chain(start):
            if commit.key == CommitKey(anchor.position, anchor.snapshot_id, anchor.mark):
                return True
            sequence, unlisted = commit.key.position.sequence, commit.key.mark == UNLISTED
            if unlisted and commit.key.id == anchor.snapshot_id:
                return True
            if 0 < sequence <= anchor.position.sequence:
                # An unlisted commit may stand for several, the anchor among them.
                hidden = unlisted if sequence == anchor.position.sequence else passed_unlisted
                return seen if hidden else False
            passed_unlisted = unlisted
        if (traced := self._trace(anchor)) is not None:
            return traced
        if has_gap and last:
            # It was rolled back to somewhere before the last commit seen, and nothing shows how far.
            added_rows = (known := self.get(last)) is not None and known.kind.adds_rows
            if self._is_last_lost() or self._trace(self.last_anchor, by_rows=added_rows) is False:
                return False
        return seen

    @property
    def last_anchor(self) -> Anchor:
        """Of the newest commit that a publisher saw. There must be one."""
        last = self.memory.through
        assert last is not None
        return Anchor(last.id, last.position, self.memory.total_rows, self._log.identity, last.mark)

    def _trace(self, anchor: Anchor, *, by_rows: bool = False) -> bool | None:
        return self._log.trace(anchor, by_rows=by_rows) if isinstance(self._log, HistoryLog) else None

    def _precedes_last_seen(self, anchor: Anchor) -> bool:
        """Spares a log a read of every commit since an old one."""
        log, key = self._log, CommitKey(anchor.position, anchor.snapshot_id, anchor.mark)
        if not (log.reads_each_commit and log.head and log.head.id - key.id > _FIRST_PAGE):
            return False
        if (last := self.memory.through) is None or not log.descends_from(last.id, self.last_anchor):
            return False
        chain = takewhile(lambda commit: commit.key.id >= key.id, self.chain(self.get(last)))
        return any(commit.key == key for commit in chain)

    def _is_last_lost(self) -> bool:
        anchor = self.last_anchor
        return self._log.descends_from(anchor.snapshot_id, anchor) is False

    def _find(self, commit_id: int) -> CachedCommit | None:
        """Of two commits with one id, the later is the one that was not rolled back."""
        while commit_id not in self._by_id and self._load_more():
            pass
        return max(self._by_id.get(commit_id, ()), key=lambda commit: commit.key, default=None)

    def _load_more(self) -> bool:
        if self._loaded < 0:
            return False
        count = max(_FIRST_PAGE, 3 * self._loaded)
        page: Sequence[CachedCommit | None] = self.read(
            lambda store: store.commits(self._log.identity, self._loaded, count), ()
        )
        for commit in filter(None, page):
            self._by_key[commit.key] = commit
            self._by_id.setdefault(commit.key.id, []).append(commit)
            self._down_to = commit.key.position
        self._loaded = self._loaded + count if len(page) == count else -1
        return bool(page)
