"""Findings, their history, recorded results, usage, exceptions and deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0002_findings"
down_revision = "0001_access"

# Compared byte by byte, whatever the server's locale: faster, and in the order that Python has.
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "findings",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("account", _TEXT, nullable=False),
        sa.Column("tool", _TEXT, nullable=False),
        sa.Column("check_id", _TEXT, nullable=False),
        sa.Column("resource", _TEXT, nullable=False),
        sa.Column("asset", _TEXT, nullable=False),
        sa.Column("state", _TEXT, nullable=False),
        sa.Column("home", _TEXT, nullable=False),
        sa.Column("witnesses", _TEXT, nullable=False),
        sa.Column("place", sa.BigInteger, nullable=False),
        sa.Column("text", sa.BigInteger, nullable=False),
        sa.Column("shelf", sa.BigInteger, nullable=False),
        sa.Column("severity", sa.SmallInteger, nullable=False),
        sa.Column("followed", sa.Boolean, nullable=False),
        sa.Column("first_seen", sa.Double, nullable=False),
        sa.Column("last_seen", sa.Double, nullable=False),
        sa.Column("changed_at", sa.Double, nullable=False),
        sa.Column("region", _TEXT),
        sa.Column("file", _TEXT),
        sa.Column("fixed_version", _TEXT),
        sa.Column("message", _TEXT),
        sa.Column("reason", _TEXT),
        sa.Column("exception", _TEXT),
        sa.Column("first_run", _TEXT),
        sa.Column("first_exception", _TEXT),
        sa.Column("line", sa.Integer),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("findings_by_shelf", "findings", ["shelf", "id"])
    op.create_index("findings_by_tool", "findings", ["shelf", "tool", "id"])
    op.create_index("findings_by_check", "findings", ["shelf", "check_id", "id"])
    op.create_index("findings_by_asset", "findings", ["shelf", "asset", "id"])
    op.create_index("findings_by_region", "findings", ["shelf", "region", "id"])
    op.create_index("findings_by_age", "findings", ["tenant", "first_seen"])
    op.create_index("findings_by_run", "findings", ["tenant", "first_run"])
    op.create_table(
        "finding_words",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("prefix", _TEXT, nullable=False),
        sa.Column("severity", sa.SmallInteger, nullable=False),
        sa.Column("words", _TEXT, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "prefix", "severity"),
    )
    if op.get_bind().dialect.name == "postgresql":  # not compressed: a search reads them all
        op.execute("ALTER TABLE finding_words ALTER words SET STORAGE EXTERNAL")
    op.create_table(
        "check_texts",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("digest", sa.BigInteger, nullable=False),
        sa.Column("check_id", _TEXT, nullable=False),
        sa.Column("title", _TEXT, nullable=False),
        sa.Column("frameworks", _TEXT, nullable=False),
        sa.Column("aliases", _TEXT, nullable=False),
        sa.Column("description", _TEXT),
        sa.Column("remediation", _TEXT),
        sa.Column("url", _TEXT),
        sa.Column("used_on", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "digest"),
    )
    op.create_table(
        "check_tallies",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("digest", sa.BigInteger, nullable=False),
        sa.Column("document", _TEXT, nullable=False),
        sa.Column("used_on", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "digest"),
    )
    op.create_table(
        "finding_changes",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("finding", _TEXT, nullable=False),
        sa.Column("kind", _TEXT, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("run", _TEXT),
        sa.Column("reason", _TEXT),
        sa.PrimaryKeyConstraint("tenant", "finding", "at", "kind"),
        sqlite_with_rowid=False,
    )
    op.create_index("finding_changes_by_run", "finding_changes", ["tenant", "run", "finding"])
    op.create_table(
        "finding_totals",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("account", _TEXT, nullable=False),
        sa.Column("tool", _TEXT, nullable=False),
        sa.Column("state", _TEXT, nullable=False),
        sa.Column("severity", sa.SmallInteger, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "account", "tool", "state", "severity"),
    )
    op.create_table(
        "finding_trend",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("day", sa.Integer, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("account", _TEXT, nullable=False),
        sa.Column("severity", sa.SmallInteger, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "day", "account", "severity"),
    )
    op.create_table(
        "scan_results",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("scan", _TEXT, nullable=False),
        sa.Column("run", _TEXT, nullable=False),
        sa.Column("account", _TEXT, nullable=False),
        sa.Column("tool", _TEXT, nullable=False),
        sa.Column("regions", _TEXT, nullable=False),
        sa.Column("state", _TEXT, nullable=False),
        sa.Column("finished_at", sa.Double, nullable=False),
        sa.Column("proved", sa.Boolean, nullable=False),
        sa.Column("attempt", _TEXT),
        sa.Column("reason", _TEXT),
        sa.Column("message", _TEXT),
        sa.Column("gaps", _TEXT),
        sa.Column("artifacts", _TEXT),
        sa.Column("tool_version", _TEXT),
        sa.Column("target_revision", _TEXT),
        sa.Column("report_sha256", _TEXT),
        sa.Column("started_at", sa.Double),
        sa.Column("tally", sa.BigInteger),
        sa.PrimaryKeyConstraint("tenant", "scan", "finished_at"),
    )
    op.create_index(
        "scan_results_by_cell", "scan_results", ["tenant", "account", "tool", "finished_at"]
    )
    op.create_index("scan_results_by_run", "scan_results", ["tenant", "run"])
    op.create_index("scan_results_by_time", "scan_results", ["tenant", "finished_at"])
    op.create_table(
        "cells",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("account", _TEXT, nullable=False),
        sa.Column("tool", _TEXT, nullable=False),
        sa.Column("region", _TEXT, nullable=False),
        sa.Column("known_at", sa.Double, nullable=False),
        sa.Column("last_at", sa.Double),
        sa.Column("proved_at", sa.Double),
        sa.Column("succeeded_at", sa.Double),
        sa.Column("covered_at", sa.Double),
        sa.Column("last_scan", _TEXT),
        sa.Column("last_state", _TEXT),
        sa.Column("last_reason", _TEXT),
        sa.Column("tool_version", _TEXT),
        sa.Column("tally", sa.BigInteger),
        sa.PrimaryKeyConstraint("tenant", "account", "tool", "region"),
    )
    op.create_table(
        "usage",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("day", sa.Integer, nullable=False),
        sa.Column("scans", sa.Integer, nullable=False),
        sa.Column("timed_scans", sa.Integer, nullable=False),
        sa.Column("tool", _TEXT, nullable=False),
        sa.Column("slot_seconds", sa.Double, nullable=False),
        sa.Column("cpu_seconds", sa.Double, nullable=False),
        sa.Column("memory_gib_seconds", sa.Double, nullable=False),
        sa.Column("timed_seconds", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "day", "tool"),
    )
    op.create_table(
        "exceptions",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("scope", _TEXT, nullable=False),
        sa.Column("reason", _TEXT, nullable=False),
        sa.Column("state", _TEXT, nullable=False),
        sa.Column("source", _TEXT, nullable=False),
        sa.Column("requested_by", _TEXT, nullable=False),
        sa.Column("requested_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("approved_by", _TEXT),
        sa.Column("ended_by", _TEXT),
        sa.Column("approved_at", sa.Double),
        sa.Column("ended_at", sa.Double),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_table(
        "deliveries",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("destination", _TEXT, nullable=False),
        sa.Column("message", _TEXT, nullable=False),
        sa.Column("state", _TEXT, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("run", _TEXT),
        sa.Column("error", _TEXT),
        sa.Column("status", sa.Integer),
        sa.Column("tried_at", sa.Double),
        sa.Column("due_at", sa.Double),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("deliveries_by_time", "deliveries", ["tenant", "created_at"])
    op.create_index("deliveries_due", "deliveries", ["due_at"])
    op.create_table(
        "tenant_marks",
        sa.Column("tenant", _TEXT, nullable=False),
        sa.Column("settled_policy", sa.BigInteger),
        sa.Column("next_expiry", sa.Double),
        sa.Column("reports_pruned_to", sa.Double),
        sa.Column("overdue_told_at", sa.Double),
        sa.Column("erased_at", sa.Double),
        sa.PrimaryKeyConstraint("tenant"),
    )
