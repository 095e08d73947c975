"""Reads the files of Paimon and Delta tables, on local disk or in an object store. Nothing here writes."""
