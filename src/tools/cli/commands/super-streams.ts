import { UsageError } from '../../../support/errors.ts';
import { route } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';

const DEFAULT_PARTITIONS = 3;
const BYTES_PER_UNIT: Record<string, number> = { '': 1, k: 1e3, m: 1e6, g: 1e9, t: 1e12 };

type Options = Partial<
  Record<
    | 'partitions'
    | 'bindingKeys'
    | 'maxLengthBytes'
    | 'maxAge'
    | 'streamMaxSegmentSizeBytes'
    | 'leaderLocator'
    | 'initialClusterSize',
    string
  >
>;

export const SUPER_STREAM_COMMANDS: ClientCommand[] = [
  {
    usage: 'add_super_stream <name>',
    summary: 'make a super stream: an exchange, and a stream for each partition',
    options: {
      '--partitions <count>': `how many partitions; ${DEFAULT_PARTITIONS} by default`,
      '--binding-keys <keys>': 'in place of a count: a partition for each of these keys, separated by commas',
      '--max-length-bytes <size>': 'how much each partition keeps, such as 20gb',
      '--max-age <age>': 'how long each partition keeps a message, such as 7D or P7DT12H',
      '--leader-locator <locator>': 'balanced, or client-local',
      '--stream-max-segment-size-bytes <size>': 'accepted for RabbitMQ, and has no effect',
      '--initial-cluster-size <count>': 'accepted for RabbitMQ, and has no effect',
    },
    async run({ api, vhost, options }: Context<Options>, [name]) {
      const { bindingKeys, partitions = bindingKeys === undefined ? DEFAULT_PARTITIONS : undefined } =
        options;
      await api.put(route`/stream/super-streams/${vhost}/${name}`, {
        partitions,
        'binding-keys': bindingKeys,
        arguments: {
          'max-length-bytes': bytesOf(options.maxLengthBytes),
          'max-age': ageOf(options.maxAge),
          'queue-leader-locator': options.leaderLocator,
          'stream-max-segment-size-bytes': bytesOf(options.streamMaxSegmentSizeBytes),
          'initial-cluster-size': options.initialClusterSize,
        },
      });
      return `Added super stream '${name}' in vhost '${vhost}'.`;
    },
  },
  {
    usage: 'delete_super_stream <name>',
    summary: 'delete a super stream, with its partitions and their messages',
    async run({ api, vhost }, [name]) {
      await api.delete(route`/stream/super-streams/${vhost}/${name}`);
      return `Deleted super stream '${name}' in vhost '${vhost}'.`;
    },
  },
];

/** The units are those of `rabbitmq-streams`. */
function bytesOf(size: string | undefined): number | undefined {
  if (size === undefined) return undefined;
  const [, digits, unit] = /^(\d+)([kmgt]?)b?$/.exec(size.toLowerCase()) ?? [];
  if (digits === undefined) throw new UsageError(`'${size}' is not a size such as 500mb or 20gb`);
  return Number(digits) * BYTES_PER_UNIT[unit];
}

/** `rabbitmq-streams` takes an ISO 8601 duration. Any other text is left for the broker to check. */
function ageOf(age: string | undefined): string | undefined {
  const parts = /^P(?=.)(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?)?$/.exec(
    age ?? '',
  );
  if (parts === null) return age;
  const seconds = [365 * 86_400, 30 * 86_400, 86_400, 3600, 60, 1];
  return `${seconds.reduce((sum, unit, index) => sum + unit * Number(parts[index + 1] ?? 0), 0)}s`;
}
