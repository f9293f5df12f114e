import type { ConnectionDetails } from '../../../broker/connections.ts';
import { Code, type FrameReader, FrameWriter, Key, RESPONSE } from '../codec/frames.ts';
import type { Client } from './client.ts';
import { Consuming } from './consuming.ts';
import { StreamError } from './errors.ts';
import { describeStreams } from './metadata.ts';
import { Publishing } from './publishing.ts';
import { type Parts, type Request, REQUESTS, storeOffset } from './requests.ts';

const NAMES = new Map(Object.entries(Key).map(([name, key]) => [key as number, name as keyof typeof Key]));

/** Carries out the commands of an open connection. */
export class Commands implements Parts {
  readonly client: Client;
  readonly publishing: Publishing;
  readonly consuming: Consuming;

  constructor(client: Client) {
    this.client = client;
    this.publishing = new Publishing(client);
    this.consuming = new Consuming(client);
  }

  /** The connection must not go on before the result has settled. */
  handle(key: number, fields: FrameReader): Promise<unknown> | void {
    const { client, consuming } = this;
    switch (key) {
      case Key.credit:
        return consuming.addCredit(fields.u8(), fields.u16());
      case Key.storeOffset:
        return storeOffset(client, fields);
      case Key.metadata:
        return describeStreams(client, fields.u32(), fields.strings()).then((frame) => client.send(frame));
      case Key.consumerUpdate | RESPONSE: {
        const [correlationId] = [fields.u32(), fields.u16()];
        return consuming.takeUpdateAnswer(correlationId, fields.offsetSpecification());
      }
    }
    const name = NAMES.get(key);
    const request = name && REQUESTS[name];
    if (request === undefined)
      throw new StreamError(Code.unknownFrame, `unexpected command 0x${key.toString(16)}`);
    return this.#answer(name!, request, fields);
  }

  endOfInput(): void {
    this.publishing.endOfInput();
    this.client.flushOrdered();
  }

  describe(): Pick<ConnectionDetails, 'channels' | 'streamUses'> {
    const { subscribers } = this.consuming;
    const publishers = this.publishing.describe();
    const channel = {
      number: 0,
      isConfirming: true,
      isTransactional: false,
      prefetch: 0,
      sharedPrefetch: 0,
      unacked: 0,
      unconfirmed: this.publishing.unconfirmed,
      uncommitted: 0,
      hasPublished: publishers.length > 0,
      consumers: subscribers.map(({ info }) => info),
    };
    return {
      channels: [channel],
      streamUses: { publishers, consumers: subscribers.map((each) => each.describe()) },
    };
  }

  async #answer(name: keyof typeof Key, request: Request, fields: FrameReader): Promise<void> {
    const { client } = this;
    const correlationId = fields.u32();
    const send = (code: number, write?: (frame: FrameWriter) => unknown): void => {
      const frame = (request.isOrdered ? client.ordered : new FrameWriter()).answer(
        Key[name],
        correlationId,
        code,
      );
      write?.(frame);
      frame.end();
      if (!request.isOrdered) client.send(frame);
    };
    let answer;
    try {
      answer = await request.run(this, fields);
    } catch (error) {
      return send(client.refusalCode(name, error), request.writeRefused);
    }
    send(Code.ok, answer?.write);
    answer?.afterwards?.();
  }
}
