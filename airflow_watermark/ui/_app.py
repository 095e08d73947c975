"""The routes under ``/watermarks``. A request names a table only by an id from the viewer's own list."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.model.status import State
from airflow_watermark.runtime.compat.api_server import requires_access_dag
from airflow_watermark.ui._access import Viewer, current_viewer
from airflow_watermark.ui._board import Board, Overview
from airflow_watermark.ui._chart import draw
from airflow_watermark.ui._inventory import InventoryCache
from airflow_watermark.ui._json import detail_json, row_json
from airflow_watermark.ui._listing import TableQuery, flag_counts, outages
from airflow_watermark.ui._pages import link, render
from airflow_watermark.ui._partitions import Selection

PAGE_SIZE = 50
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}

reads_dags = requires_access_dag("GET")
_Viewer = Annotated[Viewer, Depends(current_viewer)]
_TableQuery = Annotated[TableQuery, Depends()]
_Selection = Annotated[Selection, Depends()]


def create_app(board: Board | None = None) -> FastAPI:
    tables = board or Board(InventoryCache())
    app = FastAPI(openapi_url=None)
    # Airflow guards no plugin route by itself. Whatever holds data goes on this router.
    guarded = APIRouter(dependencies=[Depends(reads_dags)])

    @guarded.get("/api/tables")
    def list_tables(
        viewer: _Viewer,
        listing: _TableQuery,
        limit: Annotated[int, Query(ge=1, le=1000)] = PAGE_SIZE,
        offset: Annotated[int, Query(ge=0)] = 0,
    ) -> dict[str, Any]:
        overview = tables.overview(viewer)
        rows, counts = listing.select(found := listing.search(overview.rows))
        return {
            "tables": [row_json(row) for row in rows[offset : offset + limit]],
            "total_entries": len(rows),
            "ledger_error": overview.ledger_error,
            "ledger_pending": overview.is_pending,
            "states": {state: count for state, count in counts.items() if state},
            "flags": flag_counts(found),
        }

    @guarded.get("/api/tables/{table_id}")
    def get_table(viewer: _Viewer, table_id: str, selection: _Selection) -> dict[str, Any]:
        try:
            detail = tables.detail(viewer, table_id, selection)
        except UnavailableError as error:
            raise HTTPException(503, str(error) or "The ledger has not answered yet. Ask again.") from None
        if detail is None:
            raise HTTPException(404, f"No Dag that you may read uses a table with the id {table_id!r}.")
        if detail.reading.selection_error:
            raise HTTPException(422, detail.reading.selection_error)
        return detail_json(detail)

    @guarded.get("/view")
    def view(
        viewer: _Viewer, listing: _TableQuery, selection: _Selection, table: str = "", page: int = 1
    ) -> HTMLResponse:
        # A table's address keeps the overview's, so that the breadcrumb leads back to it.
        to_overview = partial(link, **vars(listing), page=page)
        if not table:
            return HTMLResponse(_overview_html(tables.overview(viewer), listing, page, to_overview))
        try:
            detail = tables.detail(viewer, table, selection)
        except UnavailableError as error:
            return HTMLResponse(render("unknown.html", link=to_overview, ledger_error=str(error)))
        if detail is None:
            return HTMLResponse(render("unknown.html", link=to_overview, ledger_error=None), 404)
        return HTMLResponse(
            render(
                "table.html",
                detail=detail,
                chart=draw(detail),
                now=detail.row.now,
                zone=detail.boundaries.zone,
                link=to_overview,
                here=partial(to_overview, table=table, **vars(selection)),
            )
        )

    @app.get("/")
    def frame() -> HTMLResponse:
        """It holds no data. Airflow 3.1.0 has no login cookie, so a script must fetch that."""
        return HTMLResponse(render("frame.html"))

    @app.middleware("http")
    async def add_headers(request: Request, call: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await call(request)
        response.headers.update(_HEADERS)
        return response

    app.include_router(guarded)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app


def _overview_html(overview: Overview, listing: TableQuery, page: int, link: Callable[..., str]) -> str:
    rows, counts = listing.select(found := listing.search(overview.rows))
    pages = max(1, -(-len(rows) // PAGE_SIZE))
    page = min(max(page, 1), pages)
    first = (page - 1) * PAGE_SIZE
    return render(
        "overview.html",
        overview=overview,
        rows=rows[first : first + PAGE_SIZE],
        listing=listing,
        states=State,
        counts=counts,
        flags=flag_counts(found),
        found=found,
        outages=outages(overview.rows),
        paging={"page": page, "pages": pages, "first": first, "total": len(rows)},
        link=link,
    )
