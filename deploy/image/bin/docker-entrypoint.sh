#!/bin/bash
# Runs a keyway command without root's rights, or the broker in RabbitMQ's place if the container is set up for RabbitMQ.
set -euo pipefail

is_set_up_for_rabbitmq() {
  # Whole names, since applications and Kubernetes' services set others, such as RABBITMQ_SERVER_PORT.
  local names='DEFAULT_(USER|PASS|VHOST)(_FILE)?|CONFIG_FILES?|ADVANCED_CONFIG_FILE|CONF_ENV_FILE|ENABLED_PLUGINS(_FILE)?'
  names+='|SERVER_(ADDITIONAL_ERL|START)_ARGS|ERLANG_COOKIE|NODENAME|MNESIA_(BASE|DIR)'
  grep -qxE "RABBITMQ_($names)" <(compgen -e) ||
    grep -q '^/var/lib/rabbitmq' <(findmnt --raw --output TARGET) ||
    ! diff -rq /keyway/rabbitmq /etc/rabbitmq &>/dev/null
}

case ${1:-} in
  serve) if is_set_up_for_rabbitmq; then exec rabbitmq-server "${@:2}"; fi ;;
  check)
    volume=$(rabbitmq-volume)
    if [[ -n $volume ]]; then export KEYWAY_DATA_DIR=$volume/keyway && unset RABBITMQ_MNESIA_DIR RABBITMQ_MNESIA_BASE; fi
    ;;
  */* | sh | bash | rabbitmq*) exec "$@" ;;
  keyway) exec "$0" "${@:2}" ;;
esac
if ((EUID != 0)); then exec keyway "$@"; fi
# The data is rabbitmq's once rabbitmq-server has run on it.
if is_set_up_for_rabbitmq || [[ $(stat --format %U /data) == rabbitmq ]]; then user=rabbitmq; else user=node; fi
HOME=$(getent passwd $user | cut -d: -f6) exec setpriv --reuid $user --regid $user --init-groups keyway "$@"
