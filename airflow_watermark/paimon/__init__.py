"""Internal. Reads watermarks from Paimon tables, without Airflow."""
