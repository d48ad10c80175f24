import { z } from 'zod';
import { originOf } from '../../checkpoint/checkpoint.js';
import { sniff } from '../../checkpoint/sniff.js';
import { weightsAsStored } from '../../checkpoint/wrappers.js';
import { WeightsmithError } from '../../errors.js';
import { openCheckpoint } from '../../formats/index.js';
import { type OpenOptions, openLocation } from '../../io/location.js';
import { readWhole, type Source } from '../../io/source.js';
import { parseJsonObject } from '../../text/json.js';
import type { Expected } from './compare.js';
import { withoutNormalizers } from './normalizers.js';

export interface AuditTarget {
  readonly origin: string;
  readonly tensors: Expected;
}

const shape = z.array(z.int().min(0));
const present = z.object({ destination: z.string(), dtype: z.string(), shape });
const faulty = z.object({ destination: z.string(), expected_shape: shape.nullable() });
const EARLIER_AUDIT = z.object({
  format_version: z.literal(1),
  mapped: z.array(present),
  missing: z.array(present).default([]),
  duplicate: z.array(faulty).default([]),
  shape_mismatched: z.array(faulty).default([]),
});

/** What an earlier audit was held against, whether or not it passed. Undefined for a file that is no audit. */
async function tensorsOfAudit(source: Source): Promise<Expected | undefined> {
  if ((await sniff(source)) !== 'json') return undefined;
  const json = parseJsonObject(await readWhole(source), source.location);
  if (!('mapped' in json)) return undefined;
  const { data, error } = EARLIER_AUDIT.safeParse(json);
  if (error) {
    const found = `${source.location} is not an audit that can be read: ${error.issues[0]?.path.join('.')} is not valid`;
    throw new WeightsmithError('bad-json', `${found} (${error.issues[0]?.message}). Run that audit again.`);
  }
  const untyped = [...data.duplicate, ...data.shape_mismatched].flatMap(({ destination, expected_shape }) =>
    expected_shape ? [{ destination, dtype: '', shape: expected_shape }] : [],
  );
  const rows = [...data.mapped, ...data.missing, ...untyped];
  return new Map(rows.map(({ destination: name, dtype, shape }) => [name, { name, dtype, shape }]));
}

/** Reads the headers of a checkpoint, or an earlier audit. */
export async function readTarget(target: string, options: OpenOptions): Promise<AuditTarget> {
  const location = await openLocation(target, options);
  try {
    const file = location.file === undefined ? undefined : await location.folder.open(location.file);
    const audited = file && (await tensorsOfAudit(file));
    if (audited) return { origin: file.name, tensors: audited };
    const checkpoint = await openCheckpoint(location);
    for (const { code, message } of withoutNormalizers(checkpoint))
      options.warn({ code, message: `In the target: ${message}` });
    return { origin: originOf(checkpoint), tensors: weightsAsStored(checkpoint) };
  } finally {
    await location.folder.close();
  }
}
