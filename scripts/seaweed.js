// A SeaweedFS with one S3 bucket, for the archive's tests, its benchmark and the fault run.
import { spawnSync } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import * as sdk from '@aws-sdk/client-s3';
import { Daemon } from './cluster/daemon.js';
import { freePorts } from './cluster/ports.js';

const Bucket = 'keyway';
const CREDENTIALS = { accessKeyId: 'test-only-key', secretAccessKey: 'test-only-secret' };
const START_TIMEOUT_MS = 60_000;

/** With these, the SDK asks no metadata service and reads nobody's profile. */
const AWS_ENVIRONMENT = {
  AWS_ACCESS_KEY_ID: CREDENTIALS.accessKeyId,
  AWS_SECRET_ACCESS_KEY: CREDENTIALS.secretAccessKey,
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_PROFILE: '',
  AWS_SESSION_TOKEN: '',
  AWS_CONFIG_FILE: '/dev/null',
  AWS_SHARED_CREDENTIALS_FILE: '/dev/null',
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
};

export class Seaweed {
  static async start(program) {
    const seaweed = await Seaweed.prepare(program);
    await seaweed.resume().catch(async (error) => {
      await seaweed.stop();
      throw error;
    });
    return seaweed;
  }

  /**
   * Starts nothing. `program` is SeaweedFS's `weed`, and `host` the address of its S3 port. This process gets the
   * bucket's credentials, and so do its later children.
   */
  static async prepare(program = process.env.WEED_PROGRAM || 'weed', host = '127.0.0.1') {
    if (spawnSync(program, ['version']).status !== 0)
      throw new Error(
        `cannot run '${program}': put SeaweedFS's weed on the PATH, or name it in WEED_PROGRAM`,
      );
    Object.assign(process.env, AWS_ENVIRONMENT);
    const ports = (await freePorts(2)).flatMap(Object.values);
    return new Seaweed(program, await mkdtemp(join(tmpdir(), 'keyway-seaweed-')), host, ports);
  }

  constructor(program, folder, host, ports) {
    const settings = {
      dir: folder,
      ip: '127.0.0.1',
      'ip.bind': '127.0.0.1',
      'master.telemetry': false,
      'master.volumeSizeLimitMB': 1024,
      'master.peers': 'none',
      'master.electionTimeout': '500ms',
      'master.heartbeatInterval': '50ms',
      'volume.max': 100,
      'filer.localSocket': join(folder, 'filer.sock'),
      s3: true,
      's3.ip.bind': host,
      's3.localSocket': join(folder, 's3.sock'),
      's3.port.iceberg': 0,
    };
    for (const part of ['master', 'volume', 'filer', 's3'])
      for (const port of [`${part}.port`, `${part}.port.grpc`]) settings[port] = ports.pop();
    const flags = Object.entries(settings).map(([name, value]) => `-${name}=${value}`);
    this.folder = folder;
    this.endpoint = `http://${host}:${settings['s3.port']}`;
    this.daemon = new Daemon({
      name: 'SeaweedFS',
      command: [program, '-logtostderr', 'server', ...flags],
      readyLine: /Start Seaweed S3 API Server/,
    });
    this.client = new sdk.S3Client({
      endpoint: this.endpoint,
      forcePathStyle: true,
      region: 'us-east-1',
      credentials: CREDENTIALS,
    });
  }

  /** The variables that make a broker archive under a prefix of the bucket. */
  environmentFor(prefix) {
    const archive = { KEYWAY_ARCHIVE: `s3://${Bucket}/${prefix}`, KEYWAY_ARCHIVE_ENDPOINT: this.endpoint };
    return { ...AWS_ENVIRONMENT, ...archive };
  }

  /** Starts the daemon, and resolves once it stores objects. */
  async resume() {
    await this.daemon.start();
    for (const deadline = Date.now() + START_TIMEOUT_MS; ; await sleep(100)) {
      try {
        await this.client.send(new sdk.CreateBucketCommand({ Bucket })).catch(() => {});
        await this.client.send(new sdk.PutObjectCommand({ Bucket, Key: 'ready', Body: 'yes' }));
        return;
      } catch (error) {
        if (Date.now() > deadline) throw error;
      }
    }
  }

  /** The first thousand objects under a prefix, each with `Key` and `Size`. */
  async list(prefix) {
    const command = new sdk.ListObjectsV2Command({ Bucket, Prefix: `${prefix}/` });
    return (await this.client.send(command)).Contents ?? [];
  }

  async read(Key) {
    const { Body } = await this.client.send(new sdk.GetObjectCommand({ Bucket, Key }));
    return Buffer.from(await Body.transformToByteArray());
  }

  async stop() {
    this.client.destroy();
    await this.daemon.kill();
    await rm(this.folder, { recursive: true, force: true });
  }
}
