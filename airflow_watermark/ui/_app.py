"""The routes under ``/watermarks``. A request names a table only by an id from the viewer's own list."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from airflow_watermark.model.status import State
from airflow_watermark.runtime.compat.api_server import requires_access_dag
from airflow_watermark.ui._access import Viewer, current_viewer
from airflow_watermark.ui._board import Board
from airflow_watermark.ui._chart import draw
from airflow_watermark.ui._detail import Detail, detail_of
from airflow_watermark.ui._inventory import InventoryCache
from airflow_watermark.ui._json import detail_json, row_json
from airflow_watermark.ui._ledger import recorded_tables
from airflow_watermark.ui._listing import Listing
from airflow_watermark.ui._pages import link, render

PAGE_SIZE = 50
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}

reads_dags = requires_access_dag("GET")
_Viewer = Annotated[Viewer, Depends(current_viewer)]
_Listing = Annotated[Listing, Depends()]


def create_app(board: Board | None = None) -> FastAPI:
    tables = board or Board(InventoryCache(recorded_tables))
    app = FastAPI(openapi_url=None)
    # Airflow guards no plugin route by itself. Whatever holds data goes on this router.
    guarded = APIRouter(dependencies=[Depends(reads_dags)])

    def find(viewer: Viewer, table_id: str) -> Detail | None:
        row = tables.row(viewer, table_id)
        return detail_of(row, tables.histories.get([row.ref])[row.ref]) if row else None

    def ledger_fault(detail: Detail) -> str | None:
        return detail.history.ledger_error or tables.ledger_fault([detail.row])

    @guarded.get("/api/tables")
    def list_tables(
        viewer: _Viewer,
        listing: _Listing,
        limit: Annotated[int, Query(ge=1, le=1000)] = PAGE_SIZE,
        offset: Annotated[int, Query(ge=0)] = 0,
    ) -> dict[str, Any]:
        rows, counts = listing.select(listing.search(tables.rows(viewer)))
        return {
            "tables": [row_json(row) for row in rows[offset : offset + limit]],
            "total_entries": len(rows),
            "ledger_error": tables.ledger_fault(rows),
            "states": {state: count for state, count in counts.items() if state},
        }

    @guarded.get("/api/tables/{table_id}")
    def get_table(viewer: _Viewer, table_id: str) -> dict[str, Any]:
        if (detail := find(viewer, table_id)) is None:
            raise HTTPException(404, f"No Dag that you may read uses a table with the id {table_id!r}.")
        return {**detail_json(detail), "ledger_error": ledger_fault(detail)}

    @guarded.get("/view")
    def view(viewer: _Viewer, listing: _Listing, table: str = "", page: int = 1) -> HTMLResponse:
        # A table's address keeps the overview's, so that the breadcrumb leads back to it.
        show = partial(render, link=partial(link, **vars(listing), page=page))
        if table:
            if (detail := find(viewer, table)) is None:
                return HTMLResponse(show("unknown.html"), 404)
            stopped = tables.inventory().stopped_dags
            values = {"chart": draw(detail), "stopped": stopped, "ledger_fault": ledger_fault(detail)}
            return HTMLResponse(show("table.html", detail=detail, **values))
        everything = tables.rows(viewer)
        found = listing.search(everything)
        rows, counts = listing.select(found)
        pages = max(1, -(-len(rows) // PAGE_SIZE))
        page = min(max(page, 1), pages)
        first = (page - 1) * PAGE_SIZE
        return HTMLResponse(
            show(
                "overview.html",
                rows=rows[first : first + PAGE_SIZE],
                any_tables=bool(everything),
                ledger_fault=tables.ledger_fault(rows),
                listing=listing,
                states=State,
                counts=counts,
                found=found,
                paging={"page": page, "pages": pages, "first": first, "total": len(rows)},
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
