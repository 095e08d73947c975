"""How far a table has drained its Kafka topics, and the policy that rests on that alone."""
