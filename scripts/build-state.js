// Tells whether dist/ was built from the sources as they are now.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('..', import.meta.url));
export const BUILD_STAMP = path.join(ROOT, 'dist', '.fingerprint');

export function sourceFingerprint() {
  const hash = createHash('sha256');
  for (const name of ['tsconfig.json', 'package.json']) hash.update(fs.readFileSync(path.join(ROOT, name)));
  for (const folder of ['src', 'kernels', 'native', 'scripts']) {
    for (const name of fs.readdirSync(path.join(ROOT, folder), { recursive: true }).sort()) {
      const file = path.join(ROOT, folder, name);
      if (fs.statSync(file).isFile()) hash.update(name).update(fs.readFileSync(file));
    }
  }
  return hash.digest('hex');
}

export function isBuilt() {
  return fs.existsSync(BUILD_STAMP) && fs.readFileSync(BUILD_STAMP, 'utf8') === sourceFingerprint();
}
