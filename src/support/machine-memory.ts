import { totalmem } from 'node:os';

/** The machine's memory, or a container's limit if that is lower. */
export function machineMemoryBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Infinity);
}
