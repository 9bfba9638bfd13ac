"""Writes changes to findings, and keeps their history, totals, trend and words in step."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

import sqlalchemy as sa

from orchestrator.findings import identity, tables, words
from orchestrator.findings.lifecycle import COLUMNS, ChangeKind, Step, Tracked, change_of
from orchestrator.findings.observation import CheckText
from orchestrator.findings.store import Condition, Select, TenantStore, chunks, day_of

Totals = Counter[tuple[str, str, str, int]]  # by account, tool, state and severity

_CHUNK = 5000
_HISTORY_HELD = 20_000
_CHANGING = tuple(name for name in COLUMNS if name not in ("id", "account", "tool", "place"))
_whole = attrgetter(*COLUMNS)
_changing = attrgetter(*_CHANGING, "id")
_counted = attrgetter("account", "tool", "state", "severity")

columns = tables.findings.c


def select_tracked(store: TenantStore) -> Select:
    return store.select(tables.findings, *(columns[name] for name in COLUMNS))


def tracked(store: TenantStore, *conditions: Condition) -> list[Tracked]:
    return [Tracked(*row) for row in store.rows(select_tracked(store).where(*conditions))]


def each_tracked(store: TenantStore, *conditions: Condition) -> Iterator[Tracked]:
    """Any number of findings, which the caller may change on the way."""
    query = select_tracked(store).where(*conditions).order_by(columns.id).limit(_CHUNK)
    after = ""
    while rows := store.rows(query.where(columns.id > after)):
        yield from (Tracked(*row) for row in rows)
        after = rows[-1].id


def of_account(tenant: str, account: str, tool: str | None = None) -> Condition:
    prefix = identity.id_prefix(tenant, account, tool)
    within = sa.and_(columns.id > prefix, columns.id < prefix + "g", columns.account == account)
    # The concatenation keeps SQLite from preferring the index of every account's findings.
    return within if tool is None else sa.and_(within, columns.tool.concat("") == tool)


class Ledger:
    """Findings are written as they come. All that follows from them waits for `close`."""

    def __init__(self, store: TenantStore) -> None:
        self._store = store
        self._words = words.Update(store)
        self._history: list[tuple[str, ChangeKind, float, str | None, str | None]] = []
        self._totals: dict[int, Totals] = defaultdict(Counter)  # by day

    def enter(self, steps: Iterable[Step], at: float, run: str | None = None) -> None:
        store, history, totals = self._store, self._history, self._totals[day_of(at)]
        for chunk in chunks(steps, _CHUNK):
            chunk.sort(key=lambda step: (step[1].severity, step[1].id))  # as pages read them
            changed = [_changing(new) for old, new in chunk if old]
            store.update_each(tables.findings, _CHANGING, changed)
            store.insert(tables.findings, COLUMNS, [_whole(new) for old, new in chunk if not old])
            history += [
                (new.id, kind, at, run, new.reason or new.exception)
                for old, new in chunk
                if (kind := change_of(old, new))
            ]
            totals.subtract(Counter([_counted(old) for old, _ in chunk if old]))
            totals.update(Counter([_counted(new) for _, new in chunk]))
            self._words.note(chunk)
            if len(history) >= _HISTORY_HELD:
                self._write_history()

    def close(self, texts: Mapping[int, CheckText] = {}) -> None:
        """`texts` are those that the caller has at hand, and that need not be read."""
        self._write_history()
        self._words.write(texts)
        for day, totals in self._totals.items():
            count(self._store, totals, day)

    def _write_history(self) -> None:
        names = ("finding", "kind", "at", "run", "reason")
        self._store.insert(tables.changes, names, self._history)
        self._history.clear()


def commit(store: TenantStore, steps: Iterable[Step], at: float) -> None:
    ledger = Ledger(store)
    ledger.enter(steps, at)
    ledger.close()


def count(store: TenantStore, totals: Totals, day: int) -> None:
    moved = [
        {"account": account, "tool": tool, "state": state, "severity": severity, "number": number}
        for (account, tool, state, severity), number in totals.items()
        if number
    ]
    store.put(tables.totals, moved, add=True)
    opened = [
        {"day": day} | {name: row[name] for name in ("account", "severity", "number")}
        for row in moved
        if row["state"] == "open"
    ]
    store.put(tables.trend, opened, add=True)
