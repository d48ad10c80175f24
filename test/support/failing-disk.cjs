// Preloaded into every thread. Makes the disk misbehave as FAILING_DISK says.
const fs = require('node:fs');

const { writeSync, statfsSync } = fs;
const mode = process.env.FAILING_DISK;

if (mode === 'small') fs.statfsSync = (folder) => ({ ...statfsSync(folder), bavail: 10 });

fs.writeSync = (descriptor, bytes, offset, length, position) => {
  if (mode === 'small' || !(position > 300_000)) return writeSync(descriptor, bytes, offset, length, position);
  if (mode === 'kill') process.kill(process.pid, 'SIGKILL');
  if (mode === 'interrupt') {
    if (!fs.hasInterrupted) process.kill(process.pid, 'SIGINT');
    fs.hasInterrupted = true;
    return writeSync(descriptor, bytes, offset, length, position);
  }
  // Half of a tensor lands, and then the disk is full.
  if (offset === 0) return writeSync(descriptor, bytes, 0, Math.ceil(length / 2), position);
  throw Object.assign(new Error('no space left on device'), { code: 'ENOSPC', syscall: 'write' });
};
