import { DELAYED_TYPE } from '../../broker/topology/exchange.ts';
import { ROUTING_TYPES } from '../../routing/exchange-types.ts';

/** The RabbitMQ version whose API is served. Clients choose routes and fields by this number. */
export const RABBITMQ_VERSION = '4.3.0';

/** What the overview and each node say of the software. */
export const SOFTWARE = {
  rabbitmq_version: RABBITMQ_VERSION,
  erlang_version: '',
  erlang_full_version: `Node.js ${process.versions.node}`,
  crypto_lib_version: `OpenSSL ${process.versions.openssl}`,
  rates_mode: 'basic',
  exchange_types: [...ROUTING_TYPES, DELAYED_TYPE].map((name) => ({
    name,
    description: `${name} exchange`,
    enabled: true,
  })),
};
