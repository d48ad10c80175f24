// Turns a file's bytes into text, and tells a Git LFS pointer from the file that it stands for.
import { getBOMEncoding, legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { WeightsmithError } from '../errors.js';
import { listSome } from './phrases.js';

/** Decodes text by the web's rule: UTF-8, unless a byte-order mark says UTF-16. */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes);
}

/** True for the stub that a clone without Git LFS leaves in place of a large file. */
export function isLfsPointer(start: Uint8Array): boolean {
  return /^version https:\/\/(git-lfs|hawser)\.github\.com\/spec\//.test(decodeText(start.subarray(0, 128)));
}

export function lfsPointerError(files: readonly string[]): WeightsmithError {
  const subject = `${listSome(files, files.length)} ${files.length === 1 ? 'is a Git LFS pointer' : 'are Git LFS pointers'}`;
  const remedy =
    'Run `git lfs install && git lfs pull` in the clone, or read the repository directly as hf://owner/repo.';
  return new WeightsmithError('lfs-pointer', `${subject}, not the real content. ${remedy}`);
}

/** For a text that comes in pieces, given its first. */
export function streamDecoderFor(start: Uint8Array): InstanceType<typeof TextDecoder> {
  return new TextDecoder(getBOMEncoding(start) ?? 'utf-8');
}
