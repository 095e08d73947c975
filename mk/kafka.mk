# Proof from Kafka; see docs/benchmarks.md.
.PHONY: benchmark-kafka

benchmark-kafka: .venv/dev
	nice $(BIN)/python -m benchmarks.kafka
