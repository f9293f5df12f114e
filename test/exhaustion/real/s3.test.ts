import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { after, test } from 'node:test';
import { Seaweed } from '../../../scripts/seaweed.js';
import { exhaustAll, realSite } from './all-jobs.ts';

const seaweed = await Seaweed.start();
after(() => seaweed.stop());

/** Gives the status and the code with which the proxy answers a request in SeaweedFS's place, if it does. */
let refusalOf;
const proxy = createServer((incoming, outgoing) => {
  const { method, headers, url } = incoming;
  const [status, code] = refusalOf?.(method) ?? [];
  if (status !== undefined) return void outgoing.writeHead(status).end(`<Error><Code>${code}</Code></Error>`);
  const onward = request(seaweed.endpoint + url, { method, headers }, (answer) =>
    answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers)),
  );
  incoming.pipe(onward.on('error', () => outgoing.destroy()));
});
await once(proxy.listen(0, '127.0.0.1').unref(), 'listening');

const refusing = (refusal) => ({
  endpoint: `http://127.0.0.1:${proxy.address().port}`,
  begin: () => void (refusalOf = refusal),
  end: () => void (refusalOf = undefined),
});

const NEED_THE_ARCHIVE = ['uploading', 'fetching', 'deleting objects', 'compaction', 'retention'];
/** An erasure waits for the other jobs' deletions. */
const spares = (name) => name !== 'erasing';

const SHORTAGES = {
  full: {
    ...refusing((method) => (method === 'PUT' ? [507, 'XMinioStorageFull'] : undefined)),
    says: /it answers 507/,
    holdsUp: ['uploading'],
  },
  refusing: { ...refusing(() => [403, 'AccessDenied']), says: /denies access/, holdsUp: NEED_THE_ARCHIVE },
  gone: {
    endpoint: seaweed.endpoint,
    begin: () => seaweed.daemon.kill(),
    end: () => seaweed.resume(),
    says: /the connection was refused/,
    holdsUp: NEED_THE_ARCHIVE,
  },
};

for (const [name, shortage] of Object.entries(SHORTAGES))
  test(`the archive is ${name}`, async (t) => {
    const archive = seaweed.environmentFor(name).KEYWAY_ARCHIVE;
    const site = realSite(t, { archive, archiveEndpoint: shortage.endpoint }, 20);
    site.keys = async () => (await seaweed.list(name)).map(({ Key }) => Key.slice(name.length + 1));
    await exhaustAll(site, { spares, ...shortage });
  });
