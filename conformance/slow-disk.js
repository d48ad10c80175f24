import { fileURLToPath } from 'node:url';

/** The variables under which the command takes this long to write so many bytes on one thread. */
export function slowDisk(bytes, seconds) {
  const preload = JSON.stringify(fileURLToPath(new URL('slow-disk.cjs', import.meta.url)));
  return { NODE_OPTIONS: `--require ${preload}`, SLOW_DISK_BYTES_PER_MS: bytes / seconds / 1000 };
}
