# Debian and not Alpine, because the lock on the data directory has no build for musl.
FROM node:24-bookworm-slim AS build
WORKDIR /keyway
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:24-bookworm-slim AS runtime
# The user has the id that it has in RabbitMQ's image, so that it can read the same mounted files.
RUN groupadd --system --gid 999 rabbitmq \
  && useradd --system --uid 999 --gid rabbitmq --home-dir /var/lib/rabbitmq rabbitmq \
  && apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl && rm -r /var/lib/apt/lists/*
COPY --from=build /keyway/package.json /keyway/package.json
COPY --from=build /keyway/node_modules /keyway/node_modules
COPY --from=build /keyway/dist /keyway/dist
COPY deploy/image/bin /usr/local/bin
COPY deploy/image/rabbitmq /keyway/rabbitmq
RUN ln -s /keyway/dist/cli/main.js /usr/local/bin/keyway \
  && for tool in diagnostics queues streams upgrade; do ln -s rabbitmqctl "/usr/local/bin/rabbitmq-$tool"; done \
  && mkdir /opt/rabbitmq && ln -s /usr/local/bin /opt/rabbitmq/sbin \
  && cp -r /keyway/rabbitmq /etc/rabbitmq && chown -R rabbitmq:rabbitmq /etc/rabbitmq \
  && install -d -m 1777 -o rabbitmq -g rabbitmq /var/lib/rabbitmq \
  && install -d -m 1777 -o node -g node /data
VOLUME /data
# guest is admitted from loopback only, so give KEYWAY_ADMIN_USER and KEYWAY_ADMIN_PASSWORD.
# /dev/shm can be written by any user, even if the container is read-only.
ENV KEYWAY_DATA_DIR=/data KEYWAY_HOST=0.0.0.0 KEYWAY_CONTROL_SOCKET=/dev/shm/keyway.sock
EXPOSE 5672 6650 15672
ENTRYPOINT ["docker-entrypoint.sh"]

# With `--target rabbitmq`: always has the defaults of RabbitMQ's image, among them a guest from any address.
FROM runtime AS rabbitmq
CMD ["rabbitmq-server"]

FROM runtime
CMD ["serve"]
