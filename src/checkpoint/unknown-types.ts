// Tensors of a type that we do not know, which only a GGUF can have. They can be listed and copied, but not read.

import { type Warning, WeightsmithError } from '../errors.js';
import { unknownTypeId } from '../tensor/encoding.js';
import type { Weight } from '../tensor/weight.js';
import { describeTensors, listSome } from '../text/phrases.js';
import type { Contents } from './checkpoint.js';

type Weighted = Pick<Contents, 'weights'>;

const CAUSE = 'It may come from a fork or a newer llama.cpp';

function ofUnknownType({ weights }: Weighted): Weight[] {
  return [...weights.values()].filter(({ dtype }) => unknownTypeId(dtype) !== undefined);
}

export function refuseUnknownTypes(checkpoint: Weighted): void {
  const [first] = ofUnknownType(checkpoint);
  if (!first) return;
  const found = `${first.source.location}: tensor ${first.name} has the unknown ggml type ${unknownTypeId(first.dtype)}.`;
  const remedy = `${CAUSE}; use that program on it. Here, only \`inspect\` and \`meta\` take such a file.`;
  throw new WeightsmithError('unsupported', `${found} ${remedy}`);
}

export function unknownTypeWarnings(checkpoint: Weighted): Warning[] {
  const unknown = ofUnknownType(checkpoint);
  if (unknown.length === 0) return [];
  const ids = [...new Set(unknown.map(({ dtype }) => String(unknownTypeId(dtype))))];
  const found = `The ggml type of ${describeTensors(unknown)} is unknown (${listSome(ids)}). ${CAUSE}.`;
  const message = `${found} Each is taken to reach the next tensor, so a file that is cut short in the last would go unnoticed.`;
  return [{ code: 'unknown-type', message }];
}
