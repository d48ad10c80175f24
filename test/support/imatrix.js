// Importance matrices in llama-imatrix's two formats, with seeded heavy-tailed sums.
import { floatBytes, normalSource } from '../../examples/sample/random.js';
import { fileWith, ggufBytes, string, u32, u32Entry, u64 } from './gguf.js';

const CALLS = 3;

/** An entry for each matrix in the layers of a GGUF's `tensors`. Each expert has its own count. */
export function importanceEntries(tensors, covered = /^blk\./) {
  const measured = tensors.filter(({ name, shape }) => covered.test(name) && shape.length > 1);
  return measured.map(({ name, shape }, seed) => {
    const experts = shape.at(-3) ?? 1;
    const sums = normalSource(seed)(new Float32Array(experts * shape.at(-1)), 2).map(
      (value) => value * value * value * value,
    );
    return { name, sums, counts: Array.from({ length: experts }, (_, expert) => CALLS + expert) };
  });
}

export function datBytes(entries) {
  const text = (words) => Buffer.concat([u32(words.length), Buffer.from(words)]);
  const body = entries.flatMap(({ name, sums }) => [text(name), u32(CALLS), u32(sums.length), floatBytes(sums, 'F32')]);
  return Buffer.concat([u32(entries.length), ...body, u32(7), text('notes.txt')]);
}

export const datMatrix = (entries) => fileWith(datBytes(entries), 'imatrix.dat');

export function ggufMatrix(entries) {
  const datasets = Buffer.concat([string('imatrix.datasets'), u32(9), u32(8), u64(1), string('notes.txt')]);
  const tensors = entries.flatMap(({ name, sums, counts }) => [
    { name: `${name}.in_sum2`, shape: [counts.length, sums.length / counts.length], data: floatBytes(sums, 'F32') },
    { name: `${name}.counts`, shape: [counts.length, 1], data: floatBytes(Float32Array.from(counts), 'F32') },
  ]);
  return fileWith(
    ggufBytes({
      entries: [datasets, u32Entry('imatrix.chunk_count', 7), u32Entry('imatrix.chunk_size', 512)],
      tensors,
    }),
    'imatrix.gguf',
  );
}
