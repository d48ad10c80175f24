// The command as a process: the signals that stop it, and its second start under `ulimit -v`.
import { once } from 'node:events';
import fs from 'node:fs';
import { isatty } from 'node:tty';
import { ADDRESS_SPACE_LIMIT, FRUGAL_FLAGS, NO_GUARD_FLAG } from '../threads/address-space.js';

const RELAUNCHED_VARIABLE = 'WEIGHTSMITH_RELAUNCHED';
const IS_RELAUNCHED = RELAUNCHED_VARIABLE in process.env;
/** Node forgets that `nohup` had SIGHUP ignored, so it is told by the output. macOS's `nohup` leaves the input alone. */
const IS_ON_TERMINAL = isatty(1) || isatty(2);
const STOP_SIGNALS: readonly NodeJS.Signals[] = ['SIGINT', 'SIGTERM', ...(IS_ON_TERMINAL ? ['SIGHUP' as const] : [])];

/** As it exits, Node restores each terminal's settings, and aborts if one has hung up. It passes over closed ones. */
function closeLostTerminalsAtExit(): void {
  const terminals = [0, 1, 2].filter(isatty);
  process.once('exit', () => {
    for (const descriptor of terminals) if (!isatty(descriptor)) fs.closeSync(descriptor);
  });
}

export function prepareProcess(): void {
  closeLostTerminalsAtExit();
  if (!IS_ON_TERMINAL) process.on('SIGHUP', () => undefined);
  if (!IS_RELAUNCHED) return;
  // What we start in turn, such as a task on Slurm, decides for itself.
  delete process.env[RELAUNCHED_VARIABLE];
  // The first process is the one that the user knows, so killing it must end the work.
  process.once('disconnect', () => process.kill(process.pid, 'SIGKILL'));
  process.channel?.unref();
}

/** Calls `stop` at the first signal, and lets a second end the process. Gives a function that stops listening. */
export function onStopSignal(stop: (signal: NodeJS.Signals) => void): () => void {
  // A relaunched process hears Ctrl-C twice: from the terminal, and from the first process.
  for (const name of STOP_SIGNALS) process[IS_RELAUNCHED ? 'on' : 'once'](name, stop);
  return () => {
    for (const name of STOP_SIGNALS) process.off(name, stop);
  };
}

export function needsRelaunch(): boolean {
  return ADDRESS_SPACE_LIMIT !== undefined && !IS_RELAUNCHED && process.allowedNodeEnvironmentFlags.has(NO_GUARD_FLAG);
}

/** Runs the same command in a Node that reserves little address space, and ends as that does. */
export async function relaunch(): Promise<number> {
  const { spawn } = await import('node:child_process');
  const child = spawn(process.execPath, [...process.execArgv, ...FRUGAL_FLAGS, ...process.argv.slice(1)], {
    stdio: ['inherit', 'inherit', 'inherit', 'ipc'],
    env: { ...process.env, [RELAUNCHED_VARIABLE]: '1' },
  });
  const stopListening = onStopSignal((signal) => child.kill(signal));
  const [status, signal] = (await once(child, 'exit')) as [number | null, NodeJS.Signals | null];
  stopListening();
  if (signal) process.kill(process.pid, signal);
  return status ?? 3;
}
