// Preloaded into every thread. Makes the disk misbehave as FAILING_DISK says.
const fs = require('node:fs');

const { writeSync, statfsSync, renameSync } = fs;
const mode = process.env.FAILING_DISK;

if (mode === 'small') fs.statfsSync = (folder) => ({ ...statfsSync(folder), bavail: 10 });

// `rename-N` kills the process just after its Nth rename.
let renames = 0;
fs.renameSync = (from, to) => {
  renameSync(from, to);
  if (mode === `rename-${++renames}`) process.kill(process.pid, 'SIGKILL');
};

fs.writeSync = (descriptor, bytes, offset, length, position) => {
  if (/small|rename/.test(mode) || !(position > 300_000)) return writeSync(descriptor, bytes, offset, length, position);
  if (mode === 'kill') process.kill(process.pid, 'SIGKILL');
  // In a worker, this ends only that thread.
  if (mode === 'worker') process.exit(1);
  if (mode === 'interrupt') {
    if (!fs.hasInterrupted) process.kill(process.pid, 'SIGINT');
    fs.hasInterrupted = true;
    return writeSync(descriptor, bytes, offset, length, position);
  }
  // Half of a tensor lands, and then the disk is full.
  if (offset === 0) return writeSync(descriptor, bytes, 0, Math.ceil(length / 2), position);
  throw Object.assign(new Error('no space left on device'), { code: 'ENOSPC', syscall: 'write' });
};
