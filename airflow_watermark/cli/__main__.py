from airflow_watermark.cli.main import main

raise SystemExit(main())
