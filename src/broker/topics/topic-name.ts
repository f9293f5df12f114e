import { RefusedError } from '../../support/errors.ts';
import {
  DEFAULT_NAMESPACE,
  namespaceOfVhost,
  PARTITION_SUFFIX,
  vhostOfNamespace,
  withoutPartition,
} from '../../support/pulsar-names.ts';

const TRANSIENT_PREFIX = 'non-persistent://';

/** `persistent://TENANT/NAMESPACE/TOPIC` is the stream `TOPIC` in the virtual host `TENANT/NAMESPACE`. */
export class TopicName {
  readonly vhost: string;
  /** A non-persistent topic's stream is called `non-persistent://TOPIC`. */
  readonly stream: string;
  /** Set for a partition of a super stream, whose stream may have any name. */
  readonly boundAs: { readonly whole: TopicName; readonly index: number } | undefined;

  constructor(vhost: string, stream: string, boundAs?: TopicName['boundAs']) {
    this.vhost = vhost;
    this.stream = stream;
    this.boundAs = boundAs;
  }

  /** Takes the short forms `TOPIC` and `TENANT/NAMESPACE/TOPIC` too. */
  static parse(text: string): TopicName {
    const full = text.includes('://')
      ? text
      : `persistent://${text.includes('/') ? '' : `${DEFAULT_NAMESPACE}/`}${text}`;
    const [, domain, namespace, local] =
      /^(persistent|non-persistent):\/\/([^/]+\/[^/]+)\/(.+)$/.exec(full) ?? [];
    if (local === undefined || local.includes('://'))
      throw invalid(`'${text}' is not persistent://TENANT/NAMESPACE/TOPIC`);
    const stream = domain === 'persistent' ? local : TRANSIENT_PREFIX + local;
    if (Buffer.byteLength(stream) > 255) throw invalid("a topic's own name may have at most 255 bytes");
    return new TopicName(vhostOfNamespace(namespace), stream);
  }

  get isPersistent(): boolean {
    return !this.stream.startsWith(TRANSIENT_PREFIX);
  }

  /** The partition's number, if the name ends like a partition's. */
  get partition(): number | undefined {
    if (this.boundAs !== undefined) return this.boundAs.index;
    const [, digits] = PARTITION_SUFFIX.exec(this.stream) ?? [];
    return digits === undefined ? undefined : Number(digits);
  }

  /** For a partition, the name of its partitioned topic. Any other name is its own whole. */
  get whole(): TopicName {
    if (this.boundAs !== undefined) return this.boundAs.whole;
    return this.partition === undefined ? this : new TopicName(this.vhost, withoutPartition(this.stream));
  }

  partitionAt(index: number): TopicName {
    return new TopicName(this.vhost, `${this.stream}-partition-${index}`);
  }

  toString(): string {
    const local = this.isPersistent ? this.stream : this.stream.slice(TRANSIENT_PREFIX.length);
    return `${this.isPersistent ? 'persistent://' : TRANSIENT_PREFIX}${namespaceOfVhost(this.vhost)}/${local}`;
  }
}

export function noSuchTopic(name: TopicName): RefusedError {
  return new RefusedError('not-found', `Topic ${name.toString()} not found`);
}

function invalid(detail: string): RefusedError {
  return new RefusedError('invalid-name', detail);
}
