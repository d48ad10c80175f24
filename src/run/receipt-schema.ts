// What a receipt must hold. docs/receipt.schema.json is made from this. Every object may have further keys.
import { z } from 'zod';

export const FORMAT_VERSION = 1;

const count = z.int().nonnegative();
const sha256 = z.string().regex(/^[0-9a-f]{64}$/);
const sized = z.looseObject({ name: z.string(), bytes: count });
const castCounts = z
  .looseObject({ exact: count, rounded: count, flushedToZero: count, overflowed: count })
  .describe('What a cast did with finite values');

export const tensorSchema = z.looseObject({
  name: z.string(),
  dtype: z.string().describe("The container's own name for the type, in capitals"),
  shape: z.array(count).describe('Row-major, for GGUF too'),
  offset: count.describe('From the start of the file'),
  bytes: count,
  stride: count.optional().describe('Where tensors are interleaved: the bytes from one slice to the next'),
  from: z.array(z.string()).describe('The source tensors that it was made from'),
  fromDtype: z.string(),
  treatment: z.string().describe('What happened to its numbers, such as copied, cast or quantized'),
  roundsScales: z.boolean().optional(),
  refined: z.boolean().optional().describe("Whether a better search than the reference tool's chose its scales"),
  reason: z.string().describe('Why it has its type, for people'),
  xxh64: z.string().regex(/^[0-9a-f]{16}$/),
  relativeError: z.number().nullable().describe('On a sample. Null where values are not finite'),
  values: castCounts.optional(),
});

const file = z.looseObject({
  name: z.string().describe("Relative to the receipt's folder, which it may not leave"),
  bytes: count,
  sha256,
  tensors: z.array(tensorSchema),
});

export const receiptSchema = z
  .looseObject({
    format: z.literal('weightsmith-receipt'),
    formatVersion: z.literal(FORMAT_VERSION),
    weightsmithVersion: z.string(),
    kernels: z.string().optional().describe('What ran the scale searches: wasm, avx2 or avx512'),
    createdAt: z.string().describe('ISO 8601, in UTC'),
    command: z.string(),
    options: z.looseObject({}).describe('Those that decided the output'),
    source: z.looseObject({ origin: z.string(), files: z.array(sized) }),
    inputs: z.array(sized).describe('Recipes, importance matrices and other files read besides the source'),
    files: z.array(file).min(1),
    values: castCounts.optional(),
    dropped: z.array(z.looseObject({ name: z.string(), reason: z.string() })),
    warnings: z.array(z.looseObject({ code: z.string(), message: z.string() })),
    previous: z.looseObject({}).optional().describe('After an edit in place, the receipt that the file had before'),
  })
  .meta({ title: 'weightsmith receipt' });

export type StoredReceipt = z.infer<typeof receiptSchema>;

export function receiptJsonSchema(): object {
  return z.toJSONSchema(receiptSchema);
}

/** As much of a cast's manifest as `verify` reads. */
export const manifestSchema = z.object({
  safetensors: z.array(
    z.object({
      name: z.string(),
      output_sha256: sha256,
      output_size_bytes: count,
      source_sha256: sha256,
      source_size_bytes: count,
    }),
  ),
  files_copied: z.array(z.object({ name: z.string(), size_bytes: count.nullish() })).default([]),
});
