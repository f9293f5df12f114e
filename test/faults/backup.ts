import assert from 'node:assert/strict';
import { once } from 'node:events';
import { get } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { extract } from 'tar-stream';

/**
 * Takes a backup by HTTP into a folder of the simulated disk. The store deletes nothing from then on, as if it kept
 * versions, so that the original cannot take away the archived messages of the backup.
 */
export async function backUp(rig, { disk, objectStore, root }) {
  objectStore.refusesRemoval = true;
  const [response] = await once(get(`${rig.httpUrl}/api/keyway/backup`, { auth: 'guest:guest' }), 'response');
  assert.equal(response.statusCode, 200);
  const entries = extract();
  entries.end(await buffer(response));
  disk.put(`${root}/lock`, Buffer.alloc(0));
  for await (const entry of entries) disk.put(`${root}/${entry.header.name}`, await buffer(entry));
}
