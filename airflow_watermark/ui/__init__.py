"""The Watermarks page in Airflow's UI. Dags import the link from here, so this file imports nothing."""
