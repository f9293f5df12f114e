// The ways in which a row's brokers can be set up. Each gives the environment of a Keyway.
import { mkdir } from 'node:fs/promises';
import { pathOf, run } from './processes.js';
import { slowDiskEnvironment } from './slow-disk.js';

let certificate;

export const SETUPS = {
  usual: () => ({}),
  streamProtocol: () => ({ KEYWAY_STREAM_PORT: '0' }),
  mqtt: () => ({ KEYWAY_MQTT_PORT: '0' }),
  slowDisk: slowDiskEnvironment,
  tls: () => (certificate ??= makeCertificate()),
  threads: async () => ({ ...(await SETUPS.tls()), KEYWAY_THREADS: '4' }),
};

async function makeCertificate() {
  const [cert, key] = ['cert', 'key'].map((name) => pathOf(`build/bench/${name}.pem`));
  await mkdir(pathOf('build/bench'), { recursive: true });
  const request =
    'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=localhost'.split(' ');
  await run("making the TLS rows' certificate, which takes OpenSSL,", 'openssl', [
    ...request,
    '-out',
    cert,
    '-keyout',
    key,
  ]);
  return { KEYWAY_TLS_CERT: cert, KEYWAY_TLS_KEY: key };
}
