// Keeps two runs from doing the same work. Each makes a file of its own first and then looks for others, so of two that
// start together at least one sees the other. No step needs more of a shared disk than creating a file.

import { createHash, randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { throwIfAborted, WeightsmithError } from '../../errors.js';
import { unlessItFails } from '../../unless-it-fails.js';
import { stagedFileChanged, systemErrorCode } from '../descriptor.js';
import { removeTree, withOpenFile } from '../files.js';

/** Who made a lock, as its file's name tells. */
interface Holder {
  /** Process ids can be compared only where this is equal: one boot of one machine or container. */
  readonly machine: string;
  readonly pid: number;
  /** Tells it from a later process with the same id. `0` where the system does not say. */
  readonly started: string;
  readonly file: string;
  readonly scope: string;
}

/** The fields after the command's name in /proc/PID/stat, which may itself hold spaces. */
function statusOf(pid: number): { state?: string; started: string } {
  const text = unlessItFails(() => fs.readFileSync(`/proc/${pid}/stat`, 'latin1')) ?? '';
  const fields = text.slice(text.lastIndexOf(')') + 2).split(' ');
  return { state: fields[0], started: fields[19] ?? '0' };
}

function thisProcess(): Omit<Holder, 'file' | 'scope'> {
  const facts = [
    os.hostname(),
    unlessItFails(() => fs.readFileSync('/proc/sys/kernel/random/boot_id', 'latin1')),
    unlessItFails(() => fs.readlinkSync('/proc/self/ns/pid')),
  ];
  const machine = createHash('sha256').update(facts.join('\n')).digest('hex').slice(0, 12);
  return { machine, pid: process.pid, started: statusOf(process.pid).started };
}

/** For a process of this machine. One that has ended but was not waited for yet counts as dead. */
function isRunning({ pid, started }: Holder): boolean {
  try {
    process.kill(pid, 0);
  } catch (error) {
    if (systemErrorCode(error) === 'ESRCH') return false;
  }
  const now = statusOf(pid);
  return now.state !== 'Z' && (now.started === '0' || now.started === started);
}

/** The scope that excludes every other. */
export const WHOLE = 'whole';

const HEARTBEAT_MS = 1000;
/** A lock from another machine is dead once its file has not changed for this long. */
const SILENCE_MS = 30_000;
const LOCK_NAME = /^lock\.([\w-]+)\.(\w+)\.(\d+)\.(\d+)\.\w+$/;

function holdersIn(folder: string): Holder[] {
  return fs.readdirSync(folder).flatMap((name) => {
    const [, scope, machine = '', pid, started = ''] = LOCK_NAME.exec(name) ?? [];
    return scope === undefined ? [] : [{ file: path.join(folder, name), scope, machine, pid: Number(pid), started }];
  });
}

/** Opened, because NFS answers a plain stat from its cache. Undefined once the file is gone. */
function changedAt(file: string): number | undefined {
  try {
    return withOpenFile(file, 'r', (descriptor) => fs.fstatSync(descriptor).mtimeMs);
  } catch (error) {
    if (['ENOENT', 'ESTALE'].includes(systemErrorCode(error) ?? '')) return undefined;
    throw error;
  }
}

/** Only times that the disk itself gave are compared, so the machines' clocks need not agree. */
async function hasHeartbeat(file: string, diskTime: number, signal: AbortSignal | undefined): Promise<boolean> {
  const first = changedAt(file);
  if (first === undefined) return false;
  for (let silence = Math.max(0, diskTime - first); silence < SILENCE_MS; silence += HEARTBEAT_MS / 4) {
    await sleep(HEARTBEAT_MS / 4);
    throwIfAborted(signal);
    const latest = changedAt(file);
    if (latest !== first) return latest !== undefined;
  }
  return false;
}

function createFile(file: string): void {
  for (let attempt = 0; ; attempt++) {
    try {
      fs.mkdirSync(path.dirname(file), { recursive: true });
      fs.writeFileSync(file, '', { flag: 'wx' });
      return;
    } catch (error) {
      // A run that has just ended removes the folder.
      if (systemErrorCode(error) !== 'ENOENT' || attempt === 3) throw error;
    }
  }
}

export class Lock {
  readonly #file: string;
  readonly #subject: string;
  readonly #heartbeat: NodeJS.Timeout;

  private constructor(file: string, subject: string) {
    createFile(file);
    this.#file = file;
    this.#subject = subject;
    // A full disk stops the run by itself, and a lost lock is noticed before anything is published.
    const beat = (): void => unlessItFails(() => fs.writeFileSync(file, '.', { flag: 'r+' }));
    this.#heartbeat = setInterval(beat, HEARTBEAT_MS).unref();
  }

  /** `subject` names the work in messages. Dead runs' locks are removed. */
  static async take(folder: string, scope: string, subject: string, signal?: AbortSignal): Promise<Lock> {
    const self = thisProcess();
    const name = ['lock', scope, self.machine, self.pid, self.started, randomBytes(4).toString('hex')].join('.');
    const lock = new Lock(path.join(folder, name), subject);
    try {
      const clashes = (other: string): boolean => other === scope || other === WHOLE || scope === WHOLE;
      const rivals = holdersIn(folder).filter((holder) => holder.file !== lock.#file && clashes(holder.scope));
      for (const rival of rivals) await lock.#outlast(rival, rival.machine === self.machine, signal);
      return lock;
    } catch (error) {
      lock.release();
      throw error;
    }
  }

  /** A run that was suspended for long may have been taken for dead. */
  checkHeld(): void {
    if (changedAt(this.#file) !== undefined) return;
    if (!fs.existsSync(path.dirname(this.#file))) throw stagedFileChanged(this.#subject);
    throw new WeightsmithError('destination-busy', `Another run has taken over ${this.#subject}. Let that one finish.`);
  }

  release(): void {
    clearInterval(this.#heartbeat);
    removeTree(this.#file);
  }

  async #outlast(rival: Holder, isLocal: boolean, signal: AbortSignal | undefined): Promise<void> {
    if (isLocal ? isRunning(rival) : await hasHeartbeat(rival.file, changedAt(this.#file) ?? 0, signal)) {
      const who = `process ${rival.pid} on ${isLocal ? 'this' : 'another'} machine`;
      const found = `Another run is at work on ${this.#subject}: ${who}${rival.scope === WHOLE ? '' : `, with part ${rival.scope}`}.`;
      throw new WeightsmithError('destination-busy', `${found} Wait for it, or stop it.`);
    }
    removeTree(rival.file);
  }
}
