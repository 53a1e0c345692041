"""The ends of the dataflow: files, Redis streams and Kafka."""
