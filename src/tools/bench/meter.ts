import { readdirSync, readFileSync } from 'node:fs';
import { UsageError } from '../../support/errors.ts';
import type { BenchOptions } from './settings.ts';

/** Linux reports CPU time in hundredths of a second, whatever its own tick is. */
const TICK_US = 10_000;
const MEMORY_SAMPLE_MS = 100;

export type Figures = { [name: string]: number | Figures };

export type Measurement = {
  /** Messages a second. */
  rate: number;
  seconds: number;
  /** CPU time for each message. */
  clientCpuUs: number;
  brokerCpuUs?: number;
  /** The part of `brokerCpuUs` that one thread took. However many cores there are, it bounds the broker's rate. */
  busiestThreadCpuUs?: number;
  /** The most resident memory that was sampled. */
  brokerPeakMb?: number;
  /** CPU time for each message, by group of processes. */
  cpuUsOf?: Record<string, number>;
};

/** Times work, and measures its CPU cost in this process and, given a pid, in the broker. */
export class CostMeter {
  readonly #pid: number | undefined;
  readonly #groups: [name: string, pids: readonly number[]][];

  constructor({ pid: brokerPid, processes = {} }: Pick<BenchOptions, 'pid' | 'processes'>) {
    this.#pid = brokerPid;
    this.#groups = Object.entries(processes);
    if (brokerPid !== undefined && Number.isNaN(cpuUs(`${brokerPid}`))) {
      throw new UsageError(
        `cannot read /proc/${brokerPid}: the broker must be a process on this Linux machine`,
      );
    }
  }

  async measure(messages: number, work: () => Promise<unknown>): Promise<Measurement> {
    if (this.#groups.length === 0) return this.#measureBroker(messages, work);
    const before = this.#groups.map(([, pids]) => totalCpuUs(pids));
    const measurement = await this.#measureBroker(messages, work);
    const used = this.#groups.map(
      ([name, pids], at) => [name, (totalCpuUs(pids) - before[at]) / messages] as const,
    );
    return { ...measurement, cpuUsOf: Object.fromEntries(used) };
  }

  async #measureBroker(messages: number, work: () => Promise<unknown>): Promise<Measurement> {
    const pid = this.#pid;
    if (pid === undefined) return measureClient(messages, work);
    let peakMb = 0;
    const sample = (): number => (peakMb = Math.max(peakMb, residentMb(pid)));
    const sampling = setInterval(sample, MEMORY_SAMPLE_MS).unref();
    const [cpuBefore, threadsBefore] = [cpuUs(`${pid}`), cpuUsByThread(pid)];
    const client = await measureClient(messages, work).finally(() => clearInterval(sampling));
    const threads = Array.from(cpuUsByThread(pid), ([id, us]) => us - (threadsBefore.get(id) ?? 0) || 0);
    return {
      ...client,
      brokerCpuUs: (cpuUs(`${pid}`) - cpuBefore) / messages,
      busiestThreadCpuUs: Math.max(...threads) / messages,
      brokerPeakMb: sample(),
    };
  }
}

async function measureClient(messages: number, work: () => Promise<unknown>): Promise<Measurement> {
  const cpuBefore = process.cpuUsage();
  const start = performance.now();
  await work();
  const seconds = (performance.now() - start) / 1000;
  const { user, system } = process.cpuUsage(cpuBefore);
  return { rate: messages / seconds, seconds, clientCpuUs: (user + system) / messages };
}

function totalCpuUs(pids: readonly number[]): number {
  return pids.reduce((sum, pid) => sum + cpuUs(`${pid}`), 0);
}

function cpuUsByThread(pid: number): Map<string, number> {
  return new Map(readdirSync(`/proc/${pid}/task`).map((id) => [id, cpuUs(`${pid}/task/${id}`)]));
}

/** `task` is the folder of a process or a thread in /proc. */
function cpuUs(task: string): number {
  // Fields are counted from the end of the command's name, which may hold spaces.
  const fields = readProc(`${task}/stat`)
    .replace(/^.*\) /s, '')
    .split(' ');
  return (Number(fields[11]) + Number(fields[12])) * TICK_US;
}

function residentMb(pid: number): number {
  return Number(/^VmRSS:\s*(\d+)/m.exec(readProc(`${pid}/status`))?.[1] ?? 0) / 1024;
}

/** Empty if the process is gone, which the workload reports better, as a lost connection. */
function readProc(path: string): string {
  try {
    return readFileSync(`/proc/${path}`, 'utf8');
  } catch {
    return '';
  }
}
