import { spawn } from 'node:child_process';
import { EventEmitter } from 'node:events';
import { appendFileSync } from 'node:fs';
import { createInterface } from 'node:readline';

const START_TIMEOUT_MS = 90_000;
const STOP_TIMEOUT_MS = 30_000;
const LINES_IN_AN_ERROR = 15;

const children = new Set();
process.on('exit', () => children.forEach((child) => child.kill('SIGKILL')));

/**
 * A server process that can be stopped, killed, frozen and started again. It emits `line` for each line that it
 * prints, and `crash` with an error if it ends unasked.
 */
export class Daemon extends EventEmitter {
  /** The process's id, while it runs. */
  pid;
  /** The `command` of the latest start. */
  startedAs = [];
  #child;
  #ended = Promise.resolve();
  #isEndWanted = false;
  #lastLines = [];

  /** `command` is the program and its arguments. The daemon is ready once it prints a line that matches `readyLine`. */
  constructor({ name, command, env, logFile, readyLine }) {
    super();
    Object.assign(this, { name, command, env, logFile, readyLine });
  }

  /** Resolves when the daemon is ready. */
  start() {
    const [program, ...parameters] = this.command;
    // In a process group of its own the child does not get the terminal's Ctrl-C, so the caller decides the order of
    // stopping.
    const child = spawn(program, parameters, { env: this.env, detached: true });
    children.add(child);
    this.#child = child;
    this.pid = child.pid;
    this.startedAs = this.command;
    this.#isEndWanted = false;
    this.#lastLines = [];
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => reject(this.#error('did not become ready')), START_TIMEOUT_MS).unref();
      const read = (line) => {
        this.#log(line);
        if (this.readyLine.test(line)) resolve();
      };
      for (const pipe of [child.stdout, child.stderr]) createInterface(pipe).on('line', read);
      child.on('error', (error) => this.#log(error.message));
      this.#ended = new Promise((onEnded) => {
        child.on('close', (code, signal) => {
          const error = this.#error(`ended with ${signal ?? code}`);
          clearTimeout(timer);
          children.delete(child);
          this.pid = undefined;
          reject(error);
          onEnded(signal ?? code);
          if (!this.#isEndWanted) this.emit('crash', error);
        });
      });
    });
  }

  /** A planned stop. Resolves with the exit code, or with the signal that ended the process. */
  async stop() {
    const timer = setTimeout(() => void this.kill(), STOP_TIMEOUT_MS);
    this.thaw();
    return this.#end('SIGTERM').finally(() => clearTimeout(timer));
  }

  kill() {
    return this.#end('SIGKILL');
  }

  freeze() {
    this.#child?.kill('SIGSTOP');
  }

  thaw() {
    this.#child?.kill('SIGCONT');
  }

  #end(signal) {
    this.#isEndWanted = true;
    this.#child?.kill(signal);
    return this.#ended;
  }

  #log(line) {
    if (this.logFile) appendFileSync(this.logFile, `${line}\n`);
    if (this.#lastLines.push(line) > LINES_IN_AN_ERROR) this.#lastLines.shift();
    this.emit('line', line);
  }

  #error(what) {
    return new Error([`${this.name} ${what}:`, ...this.#lastLines].join('\n'));
  }
}
