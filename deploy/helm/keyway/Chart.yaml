apiVersion: v2
name: keyway
description: A durable message broker for RabbitMQ and Pulsar clients, as one node or as three nodes with NATS
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.25.0-0'
