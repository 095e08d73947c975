"""A local Airflow, and a replay of real flights through it. Run it with `make demo`."""
