# pypaimon cannot be installed beside Airflow, so its tests run it in a process of its own.
engines: .cache/engines/pypaimon/installed

.cache/engines/pypaimon/installed: mk/pypaimon.mk | $(BIN)/uv
	rm -rf $(@D)
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --target $(@D) pypaimon==2.0.0
	touch $@
