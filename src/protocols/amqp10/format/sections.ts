import { MessageFlag } from '../../../message/message.ts';
import { equalBytes, getU16, NO_BYTES } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import { afterDescriptor, Descriptor, descriptorAt } from '../codec/descriptors.ts';
import { ListReader, wrongType } from '../codec/list-reader.ts';
import { checkValue, dataOf, endOf, firstItemOf, type TypeName, typeOf } from '../codec/types.ts';
import { Value } from '../codec/value.ts';

/** All the sections before the body, together. */
export const LARGEST_METADATA = 1 << 20;
export const LONGEST_TTL = 0xffffffff;

/** The fields of the header section. */
export const HeaderField = { durable: 0, priority: 1, ttl: 2 } as const;

/** The fields of the properties section, in order. */
export const PROPERTY_NAMES = [
  'message-id',
  'user-id',
  'to',
  'subject',
  'reply-to',
  'correlation-id',
  'content-type',
  'content-encoding',
  'absolute-expiry-time',
  'creation-time',
  'group-id',
  'group-sequence',
  'reply-to-group-id',
] as const;

export const PropertyField = Object.fromEntries(
  PROPERTY_NAMES.map((name, field) => [name, field]),
) as Readonly<Record<(typeof PROPERTY_NAMES)[number], number>>;

/** What each section holds, from the header to the footer. A value section holds anything. */
const CONTENTS: readonly (TypeName | undefined)[] = [
  'list',
  'map',
  'map',
  'list',
  'map',
  'binary',
  'list',
  undefined,
  'map',
];
const ABSENT = -1;
const X_PREFIX = Buffer.from('x-').readUInt16BE();

/**
 * A reusable view of an encoded message. The sections are located when first asked for. A stream stores what its
 * publisher sent without looking, so bytes that are no message are shown as a body with no other section.
 */
export class Sections {
  bytes: Buffer = NO_BYTES;
  start = 0;
  end = 0;

  // `locate` sets these.
  /** Why the bytes are no message, if they are not. */
  fault: MalformedError | undefined;
  isDurable = false;
  /** It is `start` if there is no header. */
  headerEnd = 0;
  /** Negative if absent. */
  priority = ABSENT;
  ttl = ABSENT;
  /** Where the map of message annotations begins, and that of application properties. Negative if absent. */
  annotationsAt = ABSENT;
  applicationPropertiesAt = ABSENT;
  readonly properties = new ListReader();
  /** From here to `end` are the bare message, which nobody on the way may change, and the footer. */
  bareStart = 0;
  bodyStart = 0;
  /** The descriptor of the body's sections. */
  bodyKind: number = Descriptor.data;
  /** What the data sections hold together or, for another kind of body, all from `bodyStart` on. */
  bodySize = 0;

  #isLocated = false;
  #dataStart = 0;
  #bodySections = 0;

  point(bytes: Buffer, start: number, end: number): void {
    this.bytes = bytes;
    this.start = start;
    this.end = end;
    this.#isLocated = false;
  }

  clear(): void {
    this.point(NO_BYTES, 0, 0);
    this.properties.clear();
  }

  locate(): this {
    if (this.#isLocated) return this;
    this.#isLocated = true;
    try {
      this.#reset();
      this.#findSections();
    } catch (error) {
      if (!(error instanceof MalformedError)) throw error;
      this.#reset();
      this.fault = error;
      this.bodySize = this.end - this.start;
    }
    return this;
  }

  get hasHeader(): boolean {
    return this.locate().headerEnd > this.start;
  }

  /** What the header amounts to. */
  get flags(): number {
    const { isDurable, ttl, priority } = this.locate();
    return (
      (isDurable ? 0 : MessageFlag.transient) |
      (ttl < 0 ? 0 : MessageFlag.hasExpiration) |
      (priority < 0 ? 0 : MessageFlag.hasPriority)
    );
  }

  get body(): Buffer {
    const { bytes, bodyStart, bodySize, end } = this.locate();
    if (this.bodyKind !== Descriptor.data) return bytes.subarray(bodyStart, end);
    if (this.#bodySections <= 1) return bytes.subarray(this.#dataStart, this.#dataStart + bodySize);
    const body = Buffer.allocUnsafe(bodySize);
    for (let at = bodyStart, filled = 0; filled < bodySize;) {
      const content = afterDescriptor(bytes, at, end);
      at = endOf(bytes, content, end);
      filled += bytes.copy(body, filled, dataOf(bytes, content), at);
    }
    return body;
  }

  /** The content of a value section. Throws if it is malformed, since nothing has looked into it before. */
  get bodyValue(): Value | undefined {
    const { bytes, bodyStart, bodyKind, end } = this.locate();
    return bodyKind === Descriptor.value
      ? Value.read(bytes, afterDescriptor(bytes, bodyStart, end), end)
      : undefined;
  }

  get annotations(): Value | undefined {
    return this.#mapAt(this.locate().annotationsAt);
  }

  get applicationProperties(): Value | undefined {
    return this.#mapAt(this.locate().applicationPropertiesAt);
  }

  property(field: number): Value | undefined {
    return this.locate().properties.value(field);
  }

  /** A copy of the message that lacks this property, which the message has. */
  withoutProperty(field: number): Buffer {
    const { bytes, start, bareStart, end } = this.locate();
    const kept = PROPERTY_NAMES.map((_, each) => (each === field ? undefined : this.property(each)));
    return Buffer.concat([
      bytes.subarray(start, bareStart),
      Value.list(kept).describedAs(Descriptor.properties).encode(),
      bytes.subarray(endOf(bytes, bareStart, end), end),
    ]);
  }

  /** Finds one entry of the map at `annotationsAt` or `applicationPropertiesAt`, without decoding the others. */
  find(mapAt: number, name: Buffer): Value | undefined {
    const { bytes } = this;
    if (mapAt === ABSENT) return undefined;
    const end = endOf(bytes, mapAt, this.end);
    for (let at = firstItemOf(bytes, mapAt); at < end;) {
      const valueAt = endOf(bytes, at, end);
      if (equalBytes(name, bytes, dataOf(bytes, at), valueAt)) return Value.read(bytes, valueAt, end);
      at = endOf(bytes, valueAt, end);
    }
    return undefined;
  }

  /** The first annotation's name that is reserved for future versions of the protocol, since it lacks the prefix `x-`. */
  reservedAnnotation(): string | undefined {
    const { bytes, annotationsAt } = this;
    const end = endOf(bytes, annotationsAt, this.end);
    for (
      let at = firstItemOf(bytes, annotationsAt);
      at < end;
      at = endOf(bytes, endOf(bytes, at, end), end)
    ) {
      if (typeOf(bytes[at]) === 'ulong' || getU16(bytes, dataOf(bytes, at)) === X_PREFIX) continue;
      return Value.read(bytes, at, end).bytes.toString();
    }
    return undefined;
  }

  #mapAt(at: number): Value | undefined {
    return at === ABSENT ? undefined : Value.read(this.bytes, at, this.end);
  }

  #reset(): void {
    this.fault = undefined;
    this.isDurable = false;
    this.priority = this.ttl = this.annotationsAt = this.applicationPropertiesAt = ABSENT;
    this.headerEnd = this.bareStart = this.bodyStart = this.#dataStart = this.start;
    this.bodyKind = Descriptor.data;
    this.bodySize = this.#bodySections = 0;
    this.properties.clear();
  }

  /** Checks the sections before the body throughout. Of the others it checks only the extent. */
  #findSections(): void {
    const { bytes, start, end } = this;
    for (let at = start, previous = 0; at < end;) {
      const next = endOf(bytes, at, end);
      const kind = descriptorAt(bytes, at, next);
      if (kind < Descriptor.header || kind > Descriptor.footer)
        throw new MalformedError('a message has a part that is no section');
      const content = afterDescriptor(bytes, at, next);
      const expected = CONTENTS[kind - Descriptor.header];
      const actual = typeOf(bytes[content]);
      // Some encoders write an empty section as a null.
      const isEmpty = actual === 'null' && (kind < Descriptor.data || kind === Descriptor.footer);
      if (expected !== undefined && actual !== expected && !isEmpty)
        throw wrongType(bytes[content], expected);
      const mayRepeat = kind === Descriptor.data || kind === Descriptor.sequence;
      const isSecondBody = previous >= Descriptor.data && kind > previous && kind < Descriptor.footer;
      if (kind < previous || (kind === previous && !mayRepeat) || isSecondBody)
        throw new MalformedError("a message's sections are out of order");
      if (kind < Descriptor.data) {
        if (next - start > LARGEST_METADATA)
          throw new MalformedError(`a message has over ${LARGEST_METADATA} bytes before its body`);
        if (!isEmpty) this.#takeMetadata(kind, content, next);
        if (kind < Descriptor.properties) this.bareStart = next;
        this.bodyStart = next;
      } else if (kind < Descriptor.footer) this.#takeBody(kind, content, next);
      previous = kind;
      at = next;
    }
  }

  #takeMetadata(kind: number, at: number, end: number): void {
    const { bytes, properties: fields } = this;
    checkValue(bytes, at, end);
    if (kind === Descriptor.messageAnnotations) this.annotationsAt = at;
    else if (kind === Descriptor.applicationProperties) this.applicationPropertiesAt = at;
    else if (kind === Descriptor.properties) fields.point(bytes, at, end);
    else if (kind === Descriptor.header) {
      fields.point(bytes, at, end);
      this.headerEnd = end;
      this.isDurable = fields.boolean(HeaderField.durable);
      this.priority = Math.min(fields.uint(HeaderField.priority, ABSENT), 0xff);
      this.ttl = fields.uint(HeaderField.ttl, ABSENT);
      fields.clear();
    }
  }

  #takeBody(kind: number, at: number, end: number): void {
    this.bodyKind = kind;
    this.#bodySections++;
    this.#dataStart = dataOf(this.bytes, at);
    this.bodySize =
      kind === Descriptor.data ? this.bodySize + end - this.#dataStart : this.end - this.bodyStart;
  }
}
