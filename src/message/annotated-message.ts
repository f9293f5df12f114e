import { NO_BYTES } from '../support/bytes/bytes.ts';
import { editTable, EMPTY_TABLE, Field, type FieldTable, readEntries } from './field-table.ts';
import { type Annotations, Message } from './message.ts';

/**
 * A message whose annotations are stored beside the producer's bytes. A format that extends this class stores them as
 * opaque bytes, and the view shows them in place of the producer's values.
 */
export abstract class AnnotatedMessage extends Message {
  /** The routing key and the headers as the producer gave them. */
  protected abstract readonly ownKey: Buffer;
  protected abstract readonly ownHeaders: FieldTable;
  /** A field table, which is empty until the message has been annotated. */
  protected abstract readonly storedAnnotations: Buffer;

  /** The same message, in no batch, with these stored annotations in place of its own, and with its flags set. */
  protected abstract withStoredAnnotations(stored: Buffer): AnnotatedMessage;

  get annotations(): Annotations {
    if (this.storedAnnotations === NO_BYTES) return NO_ANNOTATIONS;
    const table = readEntries(this.storedAnnotations);
    return {
      exchange: table.get('exchange')?.asText(),
      routingKey: table.get('key')?.bytes,
      headers: table.get('headers')?.asTable(),
      expiration: table.get('expiration')?.asInteger(),
      recentDeaths: table.get('deaths')?.asInteger(),
    };
  }

  get exchange(): string {
    return this.annotations.exchange ?? '';
  }

  get keyBytes(): Buffer {
    return this.annotations.routingKey ?? this.ownKey;
  }

  get keyStart(): number {
    return 0;
  }

  get keyEnd(): number {
    return this.keyBytes.length;
  }

  /** The annotations' headers win and come first, so that a protocol with little room for headers keeps them. */
  get headers(): FieldTable {
    const { headers = EMPTY_TABLE } = this.annotations;
    return headers.size === 0 ? this.ownHeaders : new Map([...headers, ...this.ownHeaders, ...headers]);
  }

  get expiration(): number {
    return this.annotations.expiration ?? Infinity;
  }

  get recentDeaths(): number {
    return this.annotations.recentDeaths ?? 0;
  }

  annotate(annotations: Annotations): Message {
    const { exchange, routingKey, headers, expiration, recentDeaths } = annotations;
    const changes = new Map<string, Field | undefined>();
    if (exchange !== undefined) changes.set('exchange', Field.text(exchange));
    if (routingKey !== undefined) changes.set('key', Field.text(routingKey));
    if (headers !== undefined)
      changes.set('headers', Field.table(new Map([...(this.annotations.headers ?? []), ...headers])));
    if (expiration !== undefined)
      changes.set('expiration', expiration < Infinity ? Field.integer(expiration) : undefined);
    if (recentDeaths !== undefined) changes.set('deaths', Field.integer(recentDeaths));
    const annotated = this.withStoredAnnotations(editTable(this.storedAnnotations, changes));
    return annotated.inherit(this, annotated.flags, annotations);
  }
}

const NO_ANNOTATIONS: Annotations = {};
