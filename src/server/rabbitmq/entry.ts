/** One setting of RabbitMQ's, under the key that `rabbitmq.conf` has for it, whichever source gave it. */
export interface Entry {
  readonly key: string;
  /** May be a secret, so no message quotes it unless the key is known. */
  readonly value: string;
  /** The setting and its place as the user wrote them, such as `heartbeat (rabbitmq.conf, line 3)`. */
  readonly source: string;
}

export interface TextFile {
  readonly path: string;
  readonly text: string;
}

export type Variables = Readonly<Record<string, string | undefined>>;

export const linesOf = ({ text }: TextFile): string[] => text.split(/\r\n?|\n/);
