"""Logs in by certificate, by the OAuth 2 plug-in and by a token supplier, and then waits for a message on each."""

import json
import os
from pathlib import Path

import pulsar

PATIENCE_SECONDS = 30
env = os.environ

credentials = {"client_id": "billing", "client_secret": "secret", "scope": env["SCOPE"]}
LOGINS = {
    "certificate": pulsar.AuthenticationTLS(env["CLIENT_CERT"], env["CLIENT_KEY"]),
    "plug-in": pulsar.AuthenticationOauth2(json.dumps({"issuer_url": env["ISSUER"], **credentials})),
    "supplier": pulsar.AuthenticationToken(Path(env["TOKEN_FILE"]).read_text),
}

clients = {
    name: pulsar.Client(
        env["PULSAR_URL"],
        authentication=login,
        tls_trust_certs_file_path=env["AUTHORITIES"],
        operation_timeout_seconds=PATIENCE_SECONDS,
        logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error),
    )
    for name, login in LOGINS.items()
}
consumers = [client.subscribe("orders", name) for name, client in clients.items()]
clients["certificate"].create_producer("subscribed").send(b"")
for consumer in consumers:
    assert consumer.receive(PATIENCE_SECONDS * 1000).data() == b"late"
for client in clients.values():
    client.close()
