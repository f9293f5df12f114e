#!/bin/bash
# Runs a keyway command as the user node, or the broker in RabbitMQ's place if the container is set up for RabbitMQ.
set -euo pipefail

is_set_up_for_rabbitmq() {
  local server_variables='^RABBITMQ_(DEFAULT_|CONFIG_FILE|ADVANCED_|ENABLED_PLUGINS|SERVER_|ERLANG_COOKIE|NODENAME|MNESIA_)'
  grep -qE "$server_variables" <(compgen -e) ||
    grep -q '^/var/lib/rabbitmq' <(findmnt --raw --output TARGET) ||
    ! diff -rq /keyway/rabbitmq /etc/rabbitmq &>/dev/null
}

case ${1:-} in
  serve) if is_set_up_for_rabbitmq; then exec rabbitmq-server "${@:2}"; fi ;;
  */* | sh | bash | rabbitmq*) exec "$@" ;;
  keyway) exec "$0" "${@:2}" ;;
esac
if ((EUID == 0)); then HOME=~node exec setpriv --reuid node --regid node --init-groups keyway "$@"; fi
exec keyway "$@"
