import type { z } from 'zod';
import { WeightsmithError } from '../errors.js';
import { decodeText } from '../text/decode.js';
import { parseJsonObject } from '../text/json.js';
import { isLfsPointer, lfsPointerError } from '../text/lfs.js';
import type { TokenizerFile } from './files.js';

/** `fault` continues a sentence that starts with the file. */
export function damaged(file: TokenizerFile, fault: string): WeightsmithError {
  return new WeightsmithError('bad-tokenizer', `${file.location} ${fault}. Mend it, or download it again.`);
}

export function refuseLfsPointer(file: TokenizerFile): void {
  if (isLfsPointer(file.bytes)) throw lfsPointerError([file.location]);
}

/** A text file with its line ends made LF, as Python reads it. */
export function readText(file: TokenizerFile): string {
  refuseLfsPointer(file);
  return decodeText(file.bytes).replace(/\r\n?/g, '\n');
}

export function readJson<Shape>(file: TokenizerFile, schema: z.ZodType<Shape>): Shape {
  const result = schema.safeParse(parseJsonObject(file.bytes, file.location));
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw damaged(file, `has a bad ${issue?.path.join('.')} (${issue?.message})`);
}

/** A token as a message shows it: quoted, with control characters escaped. */
export function quote(text: string): string {
  return JSON.stringify(text);
}
