# Real Flink, Spark, Kafka Connect, Hive Metastore, Nessie and Java libraries. Needs JDK 17 and Maven on PATH.
ENGINES := .cache/engines
ENGINE_DRIVERS := tests/engines/java

.PHONY: test-engines engines
.PRECIOUS: $(ENGINES)/%/resolved

test-engines: engines
	$(BIN)/pytest -n 2 --dist loadfile tests/engines

engines: .venv/dev $(ENGINES)/python/installed $(ENGINES)/spark/resolved $(ENGINES)/delta/resolved $(ENGINES)/java21/bin/java \
	$(foreach name,flink connect library expiry-old expiry-new hive nessie,$(ENGINES)/$(name)/compiled)

# Outside .venv, so that every other test runs without pyspark.
$(ENGINES)/python/installed: tests/engines/requirements.txt | $(BIN)/uv
	rm -rf $(@D)
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --target $(@D) -r $<
	touch $@

$(ENGINES)/java21/bin/java:
	tests/engines/java21.sh $(CURDIR)/$(ENGINES)/java21

$(ENGINES)/%/resolved: $(ENGINE_DRIVERS)/pom.xml
	.ci/packages javac mvn
	rm -rf $(@D)/lib
	MAVEN_OPTS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' nice mvn --batch-mode --quiet -f $< -P $* \
		-Dmaven.repo.local=$(CURDIR)/$(ENGINES)/m2 -DoutputDirectory=$(CURDIR)/$(@D)/lib \
		-DincludeScope=runtime dependency:copy-dependencies
	touch $@

.SECONDEXPANSION:
# Profiles whose names differ only after a dash share a driver.
$(ENGINES)/%/compiled: $(ENGINES)/%/resolved $(ENGINE_DRIVERS)/Commands.java \
		$$(wildcard $(ENGINE_DRIVERS)/$$(firstword $$(subst -, ,$$*))/*.java)
	rm -rf $(@D)/classes
	nice javac -J-XX:TieredStopAtLevel=1 -proc:none -nowarn -cp '$(@D)/lib/*' -d $(@D)/classes $(filter %.java,$^)
	touch $@
