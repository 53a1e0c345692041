"""Kafka in and out. The client library loads only when a source or sink is made."""

from nearflow.connectors.kafka.sink import KafkaSink
from nearflow.connectors.kafka.source import KafkaSource
from nearflow.connectors.kafka.topic import is_kafka

__all__ = ["KafkaSink", "KafkaSource", "is_kafka"]
