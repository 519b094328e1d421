"""MLflow's server as `blacksmith ui` runs it. pyproject.toml offers it to MLflow by name."""

import os
from typing import Any

SCRIPT_VARIABLE = "BLACKSMITH_PAGE_SCRIPT"  # hands the first page's script to the server's process


def create_app() -> Any:
    """Return MLflow's own application, with our script at the top of its page."""
    from flask import request
    from mlflow.server import app
    from mlflow.server.fastapi_app import create_fastapi_app

    script = f"<head><script>{os.environ.get(SCRIPT_VARIABLE, '')}</script>".encode()

    @app.after_request
    def add_script(response: Any) -> Any:
        if request.path == "/" and response.status_code == 200:
            response.direct_passthrough = False
            response.set_data(response.get_data().replace(b"<head>", script, 1))
            response.headers["Cache-Control"] = "no-store"  # the next sweep has another script
        return response

    @app.before_request
    def ignore_cached_page() -> None:
        if request.path == "/":
            for header in ("HTTP_IF_NONE_MATCH", "HTTP_IF_MODIFIED_SINCE"):
                request.environ.pop(header, None)

    return create_fastapi_app(app)
