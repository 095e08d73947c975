"""The ``airflow-watermark`` command. Its options and its JSON are public; these modules are not."""
