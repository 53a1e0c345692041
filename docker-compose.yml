# Redis and an engine, reachable from this machine only:
#
#   export NEARFLOW_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build
#
# `--profile kafka` adds a broker: kafka:9092 from a container, localhost:9094 from this machine.

name: nearflow

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 10m
    restart: unless-stopped

  engine:
    build: .
    command: [run, --http, "0.0.0.0:8000"]
    environment:
      NEARFLOW_REDIS_URL: redis://redis:6379
      NEARFLOW_TOKEN: ${NEARFLOW_TOKEN:?set it to the token that HTTP clients will send}
    ports: ["127.0.0.1:8000:8000"]
    volumes: [kernels:/home/nearflow/.cache]
    depends_on:
      redis:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 10m
    init: true
    stop_grace_period: 1m
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.0.0
    profiles: [kafka]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: CONTAINERS://:9092,CONTROLLER://:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:9092,HOST://localhost:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9094:9094"]
    volumes: [kafka:/var/lib/kafka/data]
    restart: unless-stopped

volumes:
  kafka:
  kernels:
  redis:
