# Real Flink, Spark, Kafka Connect and Java libraries. Needs JDK 17 and Maven on PATH.
ENGINES := .cache/engines
ENGINE_DRIVERS := tests/engines/java

.PHONY: test-engines engines
.PRECIOUS: $(ENGINES)/%/resolved

test-engines: engines
	$(BIN)/pytest tests/engines

engines: .venv/dev $(ENGINES)/python/installed $(ENGINES)/spark/resolved \
	$(ENGINES)/flink/compiled $(ENGINES)/connect/compiled $(ENGINES)/library/compiled

# Outside .venv, so that every other test runs without pyspark.
$(ENGINES)/python/installed: tests/engines/requirements.txt | $(BIN)/uv
	rm -rf $(@D)
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --target $(@D) -r $<
	touch $@

$(ENGINES)/%/resolved: $(ENGINE_DRIVERS)/pom.xml
	.ci/packages javac mvn
	rm -rf $(@D)/lib
	MAVEN_OPTS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' nice mvn --batch-mode --quiet -f $< -P $* \
		-Dmaven.repo.local=$(CURDIR)/$(ENGINES)/m2 -DoutputDirectory=$(CURDIR)/$(@D)/lib \
		-DincludeScope=runtime dependency:copy-dependencies
	touch $@

.SECONDEXPANSION:
$(ENGINES)/%/compiled: $(ENGINES)/%/resolved $(ENGINE_DRIVERS)/Commands.java $$(wildcard $(ENGINE_DRIVERS)/$$*/*.java)
	rm -rf $(@D)/classes
	nice javac -J-XX:TieredStopAtLevel=1 -proc:none -nowarn -cp '$(@D)/lib/*' -d $(@D)/classes $(filter %.java,$^)
	touch $@
