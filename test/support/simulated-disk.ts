// A disk in memory that promises no more than POSIX does. Storage must survive all of these:
// - A power cut at any operation. Of what was written to a file since its last sync, any sectors are kept, in any
//   combination, and the others hold what they held before, zeros or noise. An unsynced truncation may be lost.
//   Each creation, rename and removal since its directory's last sync is kept or lost by itself.
// - A killed process. The page cache lives on, so the next process sees what a later power cut can still take.
// - A full disk. A write stops short, and the next fails with ENOSPC.
// - A failed sync. As on Linux, the pages stay readable but are never written, and the next sync succeeds.
// It never spoils bytes that were synced: that is damage, which is reported and not survived.
import { basename, dirname, join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Random } from './random.ts';

/** Smaller than a real sector, so that small writes tear too. */
const SECTOR = 64;

const failure = (code, path) => Object.assign(new Error(`${code}: ${path}`), { code });

function resized(bytes, size) {
  return size <= bytes.length ? bytes.subarray(0, size) : Buffer.concat([bytes], size);
}

/** A change is a write, `{ at, bytes }`, or a truncation, `{ at }`. */
function changed(contents, { at, bytes }) {
  if (bytes === undefined) return resized(contents, at);
  return Buffer.concat([resized(contents, at), bytes, contents.subarray(at + bytes.length)]);
}

let inodes = 0;

class File {
  inode = ++inodes;
  cached = Buffer.alloc(0);
  durable = this.cached;
  unsynced = [];

  get size() {
    return this.cached.length;
  }

  change(change) {
    this.cached = changed(this.cached, change);
    this.unsynced.push(change);
  }

  sync() {
    this.durable = this.unsynced.splice(0).reduce(changed, this.durable);
  }

  cutPower(random) {
    this.unsynced = this.unsynced.flatMap((change) => {
      if (random.oneIn(3)) return [change];
      return change.bytes === undefined || random.oneIn(3) ? [] : tear(change, random);
    });
    this.sync();
    this.cached = this.durable;
  }
}

function tear({ at, bytes }, random) {
  const sectors = [];
  const end = at + (random.oneIn(2) ? bytes.length : random.below(bytes.length));
  const lossRarity = random.pick([2, 10, 100]);
  for (let from = at, to; from < end; from = to) {
    to = Math.min(end, from - (from % SECTOR) + SECTOR);
    if (!random.oneIn(lossRarity)) sectors.push({ at: from, bytes: bytes.subarray(from - at, to - at) });
    else if (random.oneIn(2)) sectors.push({ at: from, bytes: Buffer.alloc(to - from, random.below(256)) });
  }
  return sectors;
}

class Directory {
  cached = new Map();
  durable = new Map();
  unsynced = [];

  get size() {
    return [...this.cached.values()].reduce((sum, node) => sum + node.size, 0);
  }

  /** Changes some entries atomically. An entry without a node is removed. */
  change(...entries) {
    setEntries(this.cached, entries);
    this.unsynced.push(entries);
  }

  sync() {
    setEntries(this.durable, this.unsynced.splice(0).flat());
  }

  cutPower(random) {
    this.unsynced = this.unsynced.filter(() => random.oneIn(2));
    this.sync();
    this.cached = new Map(this.durable);
    for (const node of this.cached.values()) node.cutPower(random);
  }
}

function setEntries(map, entries) {
  for (const [name, node] of entries) {
    if (node === undefined) map.delete(name);
    else map.set(name, node);
  }
}

/** The disk's root is `/`. Each process reaches the disk through a `mount` of its own. */
export class SimulatedDisk {
  capacity = 2 ** 40;
  /** Hears each operation's name, path and arguments first. It may crash the disk, or return a promise to hold the operation. */
  beforeOperation;
  failsNextSync = false;

  #random;
  #root = new Directory();
  #process = 0;

  constructor(seed = 1) {
    this.#random = new Random(seed);
  }

  get usedBytes() {
    return this.#root.size;
  }

  /** From now on the calls of earlier mounts fail, and change nothing. */
  killProcess() {
    this.#process++;
  }

  cutPower() {
    this.killProcess();
    this.#root.cutPower(this.#random);
  }

  /** Every file under a directory, by path. */
  files(directory) {
    return new Map(
      [...this.#find(directory).cached].flatMap(([name, node]) => {
        const path = join(directory, name);
        return node instanceof File ? [[path, node.cached]] : [...this.files(path)];
      }),
    );
  }

  /** Durably puts a file there or, with no contents, takes it away. This is how a test does damage. */
  put(path, contents) {
    let directory = this.#root;
    for (const name of dirname(path).split('/').filter(Boolean)) {
      if (!directory.cached.has(name)) directory.change([name, new Directory()]);
      directory.sync();
      directory = directory.cached.get(name);
    }
    directory.change([
      basename(path),
      contents && Object.assign(new File(), { cached: contents, durable: contents }),
    ]);
    directory.sync();
  }

  /** Gives a `Disk`. */
  mount() {
    const process = this.#process;
    const perform = async (name, path, work, parameters = []) => {
      do await nextTurn();
      while (this.#random.oneIn(4));
      if (process === this.#process) await this.beforeOperation?.(name, path, ...parameters);
      if (process !== this.#process) throw failure('EIO', path);
      return work();
    };
    const operation =
      (name, work) =>
      (path, ...rest) =>
        perform(name, path, () => work(path, ...rest));
    return {
      list: operation('list', (path) => [...this.#find(path).cached.keys()]),
      makeDirectory: operation('makeDirectory', (path) => this.#findOrMake(path, Directory)),
      syncDirectory: operation('syncDirectory', (path) => this.#find(path).sync()),
      open: operation('open', (path, flags) => this.#open(path, flags, perform)),
      readFile: operation('readFile', (path) => Buffer.from(this.#find(path).cached)),
      size: operation('size', (path) => this.#find(path).size),
      fingerprint: operation('fingerprint', (path) => String(this.#find(path).inode)),
      rename: operation('rename', (from, to) =>
        this.#find(dirname(to)).change([basename(from)], [basename(to), this.#find(from)]),
      ),
      remove: operation('remove', (path) => this.#find(dirname(path)).change([basename(path)])),
      freeBytes: operation('freeBytes', () => this.#freeBytes),
    };
  }

  get #freeBytes() {
    return Math.max(0, this.capacity - this.usedBytes);
  }

  #open(path, flags, perform) {
    const file = flags === 'w' ? this.#findOrMake(path, File) : this.#find(path);
    if (flags === 'w') file.change({ at: 0 });
    const inProgress = new Set();
    let isClosed = false;
    const operation =
      (name, work) =>
      async (...parameters) => {
        if (isClosed) throw failure('EBADF', path);
        const call = perform(name, path, () => work(...parameters), parameters);
        inProgress.add(call);
        return call.finally(() => inProgress.delete(call));
      };
    return {
      read: operation('read', (buffer, offset, length, at) => ({
        bytesRead: file.cached.subarray(at, at + length).copy(buffer, offset),
      })),
      writev: operation('write', (buffers, at) => {
        const bytes = Buffer.concat(buffers).subarray(0, Math.max(0, file.size + this.#freeBytes - at));
        if (bytes.length === 0) throw failure('ENOSPC', path);
        file.change({ at, bytes });
        return { bytesWritten: bytes.length };
      }),
      datasync: operation('sync', () => {
        if (!this.failsNextSync) return file.sync();
        this.failsNextSync = false;
        file.unsynced = [];
        throw failure('EIO', path);
      }),
      truncate: operation('truncate', (at) => file.change({ at })),
      async close() {
        isClosed = true;
        await Promise.allSettled(inProgress);
      },
    };
  }

  #find(path) {
    const node = path === '/' ? this.#root : this.#find(dirname(path)).cached.get(basename(path));
    if (node === undefined) throw failure('ENOENT', path);
    return node;
  }

  #findOrMake(path, Kind) {
    const parent = this.#find(dirname(path));
    if (!parent.cached.has(basename(path))) parent.change([basename(path), new Kind()]);
    return this.#find(path);
  }
}
