import type { Broker } from '../../broker/broker.ts';
import type { Format, Message } from '../../message/message.ts';
import type { Guest, HandlerClass } from './client-connection.ts';
import type { WebSocketNames } from './listener.ts';

/** A format of stored messages, and the loader of its view. */
export interface StoredFormat {
  readonly format: Format;
  readonly loadView: () => Promise<new () => Message>;
}

/** All that the server knows of a protocol. Its code is loaded at first use, so that the broker starts quickly. */
export interface Protocol extends StoredFormat {
  /** Names the setting `NAME-port`, the embedded broker's `NAMEUrl`, the listener and the advertised port. */
  readonly name: string;
  /** Likewise for the port that has TLS beside plain text, such as `amqps` or `pulsarTls`. */
  readonly tlsName: string;
  /** As lists of connections and `--help` show the protocol. */
  readonly title: string;
  /** The value of the metrics' label `protocol`. */
  readonly metricsLabel: string;
  /** Without a default, the protocol is off until its port is set, so that an upgrade opens nothing. */
  readonly defaultPort?: number;
  readonly scheme: string;
  readonly tlsScheme: string;
  /** Whether clients take a user and a password in the URL. */
  readonly hasCredentialsInUrl?: boolean;
  /** With this, the HTTP port serves the protocol at `/ws` whenever one of the protocol's own ports is on. */
  readonly webSocket?: WebSocketNames;
  readonly loadHandler: () => Promise<HandlerClass>;
  /** For a protocol that has work apart from its connections. Called before its ports open, even if they are off. */
  start?(broker: Broker, isListening: boolean): Promise<{ close(): void } | undefined>;
}

/** A protocol with no port of its own. Its clients connect to the port of its `host`, and are known by their first bytes. */
export interface GuestProtocol extends StoredFormat, Guest {
  readonly host: string;
}
