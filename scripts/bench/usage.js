// What Linux says that a process or a folder uses.
import { readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { join } from 'node:path';

/** A size in the process's status, such as `VmRSS`. */
export function statusBytes(pid, field) {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  return Number(new RegExp(`^${field}:\\s*(\\d+)`, 'm').exec(status)[1]) * 1024;
}

/** What each of a process's descriptors is open on. */
export function descriptorsOf(pid) {
  return readdirSync(`/proc/${pid}/fd`).flatMap((descriptor) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${descriptor}`);
    } catch (error) {
      if (error.code === 'ENOENT') return []; // The process has just closed it.
      throw error;
    }
  });
}

/** The processor time that a process has used, which the kernel gives in hundredths of a second. */
export function cpuSecondsOf(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ');
  return (Number(fields[11]) + Number(fields[12])) / 100;
}

export function diskBytes(path) {
  try {
    const stats = statSync(path);
    const entries = stats.isDirectory() ? readdirSync(path) : [];
    return entries.reduce((sum, name) => sum + diskBytes(join(path, name)), stats.blocks * 512);
  } catch (error) {
    if (error.code === 'ENOENT') return 0; // The broker has just removed it.
    throw error;
  }
}
