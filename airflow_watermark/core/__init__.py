"""Internal. Pure rules: no I/O, no Airflow, and the clock is an argument. Times are epoch ms."""
