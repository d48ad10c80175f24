// Preloaded into every thread. A slow disk makes a small job last, and widens the gaps between the steps of publishing.
const fs = require('node:fs');

const { writeSync } = fs;
const BYTES_PER_MS = Number(process.env.SLOW_DISK_BYTES_PER_MS);
const STEP_MS = { renameSync: 40, unlinkSync: 10 };
const pause = (milliseconds) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);

// Half lands at a time, so that a kill can tear a write.
fs.writeSync = (descriptor, bytes, offset, length, position) => {
  if (typeof position !== 'number') return writeSync(descriptor, bytes, offset, length, position);
  const written = writeSync(descriptor, bytes, offset, offset === 0 ? Math.ceil(length / 2) : length, position);
  pause(written / BYTES_PER_MS);
  return written;
};

for (const name of Object.keys(STEP_MS)) {
  const step = fs[name];
  fs[name] = (...words) => {
    step(...words);
    pause(STEP_MS[name]);
  };
}
