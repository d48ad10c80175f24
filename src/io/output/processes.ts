// Tells whether the process that made a lock still runs.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import { systemErrorCode } from '../system-error.js';

export interface ProcessName {
  /** Process ids can be compared only where this is equal: one boot of one machine or container. */
  readonly machine: string;
  readonly pid: number;
  /** Tells it from a later process with the same id. `0` where the system does not say. */
  readonly started: string;
}

function linuxFact(read: () => string): string {
  try {
    return read();
  } catch {
    return '';
  }
}

/** The fields after the command's name in /proc/PID/stat, which may itself hold spaces. */
function statusOf(pid: number): { state?: string; started: string } {
  const text = linuxFact(() => fs.readFileSync(`/proc/${pid}/stat`, 'latin1'));
  const fields = text.slice(text.lastIndexOf(')') + 2).split(' ');
  return { state: fields[0], started: fields[19] ?? '0' };
}

export function thisProcess(): ProcessName {
  const facts = [
    os.hostname(),
    linuxFact(() => fs.readFileSync('/proc/sys/kernel/random/boot_id', 'latin1')),
    linuxFact(() => fs.readlinkSync('/proc/self/ns/pid')),
  ];
  const machine = createHash('sha256').update(facts.join('\n')).digest('hex').slice(0, 12);
  return { machine, pid: process.pid, started: statusOf(process.pid).started };
}

/** For a process of this machine. One that has ended but was not waited for yet counts as dead. */
export function isRunning({ pid, started }: ProcessName): boolean {
  try {
    process.kill(pid, 0);
  } catch (error) {
    if (systemErrorCode(error) === 'ESRCH') return false;
  }
  const now = statusOf(pid);
  return now.state !== 'Z' && (now.started === '0' || now.started === started);
}
