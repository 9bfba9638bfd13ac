"""Deletes a tenant's history, and its reports, once they are older than the fleet keeps them."""

from collections import Counter
from functools import partial

import sqlalchemy as sa

from orchestrator.findings import ledger, shelves, store, tables, words
from orchestrator.findings.lifecycle import FAILING
from orchestrator.findings.policy import Policy
from orchestrator.findings.store import Row, TenantStore, day_of
from orchestrator.installation import Installation
from tenants.model.findings import FleetFindings

_CHUNK = 5000  # rows in one transaction, so that the recorder is never kept waiting for long
_RUNS_AT_ONCE = 20  # a write for each would fall behind a busy recorder, which records many in one

results, findings = tables.results.c, tables.findings.c


async def prune(
    inst: Installation, tenant: str, policy: Policy | None, settings: FleetFindings, now: float
) -> None:
    """`policy` is None for a tenant that has left the fleet: its open findings go too."""
    cutoff = now - settings.retention
    # Reports first: only their results say where they are.
    reports_cutoff = max(cutoff, now - (settings.report_retention or settings.retention))
    await _prune_reports(inst, tenant, reports_cutoff, cutoff)

    def has_more(own: TenantStore) -> bool:
        if not (more := _prune_some(own, policy, cutoff)):
            _prune_rest(own, policy, cutoff)
        return more

    while await store.write(inst.database, tenant, has_more):
        pass


async def _prune_reports(inst: Installation, tenant: str, cutoff: float, history: float) -> None:
    def old_runs(own: TenantStore) -> list[Row]:
        """Those whose last result has aged since the last time, or is about to be deleted."""
        since = own.marks()["reports_pruned_to"] or 0
        runs = own.select(tables.results, results.run).distinct()
        aged = own.rows(runs.where(results.finished_at > since, results.finished_at < cutoff))
        late = own.rows(runs.where(results.finished_at < history, results.artifacts.is_not(None)))
        ended = sa.func.max(results.finished_at)
        query = own.select(tables.results, results.run, ended).group_by(results.run)
        found = own.among(
            query.having(ended < cutoff), results.run, {row.run for row in (*aged, *late)}
        )
        return sorted(found, key=lambda row: row[1])

    def forget(own: TenantStore, runs: list[Row]) -> None:
        own.update(tables.results, results.run.in_([row.run for row in runs]), artifacts=None)
        own.mark(reports_pruned_to=runs[-1][1])

    for runs in store.chunks(await store.read(inst.database, tenant, old_runs), _RUNS_AT_ONCE):
        for row in runs:
            await inst.reports.delete_prefix(f"{tenant}/{row.run}")
        await store.write(inst.database, tenant, partial(forget, runs=runs))


def _prune_some(own: TenantStore, policy: Policy | None, cutoff: float) -> bool:
    """Whether there may be more."""
    states = ("resolved", "stale", *(() if policy else FAILING))
    query = shelves.select(
        own, findings.id, findings.account, findings.tool, findings.state, findings.severity
    ).where(findings.shelf.in_(shelves.of_states(own.tenant, states)))
    ended = own.rows(query.where(findings.changed_at < cutoff).limit(_CHUNK))
    if ended:
        ids = [row.id for row in ended]
        own.delete(tables.findings, findings.id.in_(ids))
        own.delete(tables.changes, tables.changes.c.finding.in_(ids))
        wording = words.Update(own)
        for name in ids:
            wording.forget(name)
        wording.write()
        gone: ledger.Totals = Counter()
        gone.subtract((row.account, row.tool, row.state, row.severity) for row in ended)
        ledger.count(own, gone, day_of(cutoff))

    # A result whose reports are still there waits for the rest of its run.
    old = (results.finished_at < cutoff, results.artifacts.is_(None))
    scans = [
        scan
        for (scan,) in own.rows(own.select(tables.results, results.scan).where(*old).limit(_CHUNK))
    ]
    if scans:
        own.delete(tables.results, results.scan.in_(scans), *old)
    return _CHUNK in (len(ended), len(scans))


def _prune_rest(own: TenantStore, policy: Policy | None, cutoff: float) -> None:
    day = day_of(cutoff)
    own.delete(tables.changes, tables.changes.c.at < cutoff)
    own.delete(tables.trend, tables.trend.c.day < day)
    own.delete(tables.usage, tables.usage.c.day < day)
    own.delete(tables.totals, tables.totals.c.number == 0)
    own.delete(tables.exceptions, tables.exceptions.c.ended_at < cutoff)
    own.delete(tables.deliveries, tables.deliveries.c.created_at < cutoff)

    cells, matrix = tables.cells.c, policy.regions if policy else {}
    for row in own.find(tables.cells, sa.func.coalesce(cells.last_at, cells.known_at) < cutoff):
        if row.region not in matrix.get((row.account, row.tool), ()):
            own.delete(
                tables.cells,
                cells.account == row.account,
                cells.tool == row.tool,
                cells.region == row.region,
            )

    unused_since = day - tables.MARKED_EVERY
    own.delete(tables.tallies, tables.tallies.c.used_on < unused_since)
    texts = tables.texts.c
    if own.rows(
        own.select(tables.texts, texts.digest).where(texts.used_on < unused_since).limit(1)
    ):
        in_use = own.select(tables.findings, findings.text).distinct()
        own.delete(tables.texts, texts.used_on < unused_since, texts.digest.not_in(in_use))
