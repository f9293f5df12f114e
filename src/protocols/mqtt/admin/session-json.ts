export interface MqttSubscriptionJson {
  /** A shared subscription's filter begins with `$share/`. */
  readonly filter: string;
  readonly qos: number;
  readonly no_local: boolean;
  readonly retain_as_published: boolean;
  /** Absent if the client gave no subscription identifier. */
  readonly id?: number | undefined;
}

/** Times are in milliseconds since the epoch. */
export interface MqttSessionJson {
  readonly vhost: string;
  readonly client_id: string;
  readonly user: string;
  readonly connected: boolean;
  /** The name in `/api/connections`, and its node. Both are those of the latest connection. */
  readonly connection: string;
  readonly node: string;
  readonly connected_at: number;
  /** These two are there once the session has no connection. */
  readonly disconnected_at?: number | undefined;
  readonly expires_at?: number | undefined;
  /** 0 for a session that ends with its connection. */
  readonly expiry_seconds: number;
  readonly has_will: boolean;
  readonly subscriptions: readonly MqttSubscriptionJson[];
  /** Absent until a session that ends with its connection has subscribed. */
  readonly queue?: string | undefined;
  /** What the queue holds, unacknowledged messages included. Absent while the queue is moving to another node. */
  readonly messages?: number | undefined;
}
