"""Options that are allowed but are likely slips, which only PostgreSQL's tables can show."""

from collections.abc import Iterator

from localsync._cli.remotes import InstalledTables, Server
from localsync._cli.replicate.plan import Plan
from localsync._cli.replicate.reporting import Reporter


class Adviser:
    def __init__(self, plan: Plan, server: Server, reporter: Reporter) -> None:
        self._plan = plan
        self._server = server
        self._reporter = reporter
        self._has_advised = False

    async def before_pull(self) -> None:
        """A pull needs the server anyway, where the start of an existing database must not."""
        if not self._has_advised and self._server.tables is not None:
            tables = await self._server.tables()
            self.advise(tables)
            for problem in unknown_merge_fields(self._plan, tables):
                self._reporter.warn(f"{problem}; run it again with the right --merge")

    def advise(self, tables: InstalledTables) -> None:
        """Once. Until each store has its table nothing is pulled, so it can wait for that."""
        if not self._has_advised and all(store in tables for store in self._plan.stores):
            self._has_advised = True
            for doubt in _doubts_of_scopes(self._plan, tables):
                self._reporter.warn(doubt)


def _doubts_of_scopes(plan: Plan, tables: InstalledTables) -> Iterator[str]:
    scopes = {store: tables[store].scope for store in plan.stores}
    for store, scope in scopes.items():
        if scope is not None and not plan.scope_names:
            yield (
                f"{store!r} has the scope {scope!r}, and with no --scope it is replicated for "
                f"every scope; for just one, give --scope {scope}=VALUE"
            )
    for name in plan.scope_names:
        if name not in scopes.values():
            yield f"no replicated table has the scope {name!r}, so that --scope limits no rows"


def unknown_merge_fields(plan: Plan, tables: InstalledTables) -> Iterator[str]:
    for store, merge in (plan.merges or {}).items():
        fields = tables[store].fields if store in tables else None
        for field in merge:
            if fields is not None and field not in fields:
                yield (
                    f"--merge names {field!r}, and the table of {store!r} shows no such column "
                    f"(it shows {', '.join(fields)})"
                )
