# make demo [KEEP=1] [DAY=2013-03-08]; see docs/quickstart.md.
.PHONY: demo

.venv/demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[sqlite]' time-machine
	touch $@

demo: .venv/demo
	@exec $(BIN)/python -m demo $(if $(filter-out 0,$(KEEP)),--keep) $(if $(DAY),--day '$(DAY)')
