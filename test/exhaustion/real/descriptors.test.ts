// It needs util-linux's prlimit.
import { execFileSync } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { test } from 'node:test';
import { loadFormats } from '../../../src/message/formats.ts';
import { MAX_OPEN } from '../../../src/storage/journal/file/open-files.ts';
import { publish, range } from '../../support/amqp.ts';
import { exhaustAll, realSite } from './all-jobs.ts';

test('the process has no descriptor left', async (t) => {
  execFileSync('prlimit', [`--pid=${process.pid}`, '--nofile=1024']);
  const site = realSite(t, {}, 20);
  const taken = [];
  const takeAll = () => {
    try {
      for (;;) taken.push(openSync('/dev/null'));
    } catch (error) {
      if (error.code !== 'EMFILE') throw error;
    }
  };
  let taking;
  await exhaustAll(site, {
    says: /EMFILE/,
    holdsUp: ['sealing', 'erasing', 'uploading', 'a backup'],
    async prepare() {
      // Node 20 never repeats an import that has failed.
      await Promise.all([loadFormats(), import('../../../src/links/supervisor.ts')]);
      await site.declare('filler', 'quorum');
      const bodies = range(MAX_OPEN + 8, () => Buffer.alloc(site.sizes.sealedBytes));
      await publish(site.channel, '', 'filler', bodies);
      await site.erase();
    },
    async begin() {
      // Reading so many files closes the others. The jobs' requests then reuse the connections that are made here.
      await site.rig.browse('filler');
      await Promise.all(range(20, () => site.http('GET', 'whoami')));
      takeAll();
      taking = setInterval(takeAll, 1);
    },
    end() {
      clearInterval(taking);
      for (const descriptor of taken) closeSync(descriptor);
    },
  });
});
