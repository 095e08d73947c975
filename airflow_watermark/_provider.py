"""What Airflow learns about this package when it discovers providers."""

from typing import Any

from airflow_watermark import __version__


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-watermark",
        "name": "Watermark",
        "description": "Release Dags when a streaming Iceberg or Paimon partition is complete.",
        "versions": [__version__],
        # The `iceberg` type belongs to the official provider; registering it would take it over.
        "connection-types": [
            {
                "connection-type": "paimon",
                "hook-class-name": "airflow_watermark.hooks.paimon.PaimonWatermarkHook",
            }
        ],
    }
