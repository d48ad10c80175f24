// The steps of a release that concern its importance matrix, and the one that measures its quants.

import fs from 'node:fs';
import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { WeightsmithError } from '../../errors.js';
import { accessing } from '../../io/descriptor.js';
import { chunksOf, inTemporaryFolder, writeWhole } from '../../io/files.js';
import { statIfPresent } from '../../io/local.js';
import { readRange, type Source } from '../../io/source.js';
import { type Judged, prepareJudge } from '../../llama-cpp/evaluation.js';
import { runnableModel } from '../../llama-cpp/runnable-model.js';
import { type Measurements, openRelease } from '../../release/record.js';
import { type Job, openSource } from '../../run/job.js';
import type { ReleaseOptions } from './options.js';

const PIECE_BYTES = 4 * 2 ** 20;

async function* piecesOf(source: Source): AsyncGenerator<Uint8Array> {
  for (let offset = 0; offset < source.size; offset += PIECE_BYTES) {
    yield await readRange(source, offset, Math.min(PIECE_BYTES, source.size - offset));
  }
}

async function isCopyOf(file: string, source: Source): Promise<boolean> {
  const stats = statIfPresent(file);
  if (!stats?.isFile() || Number(stats.size) !== source.size) return false;
  const pieces = piecesOf(source);
  for (const chunk of chunksOf(file, PIECE_BYTES)) {
    if (Buffer.compare(chunk, (await pieces.next()).value) !== 0) return false;
  }
  return true;
}

/** Refuses to replace another file. Gives the step that copies the matrix, if the folder lacks it. */
export async function matrixCopier(source: Source, location: string): Promise<(() => Promise<void>) | undefined> {
  const file = path.join(location, source.name);
  if (await isCopyOf(file, source)) return undefined;
  if (statIfPresent(file)) {
    const found = `${file} is not the importance matrix that --imatrix names, which would take its place.`;
    throw new WeightsmithError('destination-exists', `${found} Move it away, or give the new one another name.`);
  }
  // By way of a local file, since the name is taken only once all is there.
  return () =>
    inTemporaryFolder('release', async (folder) => {
      const local = source.descriptor?.path ?? path.join(folder, 'matrix');
      if (!source.descriptor) await fs.promises.writeFile(local, piecesOf(source));
      accessing('write', file, () => {
        fs.mkdirSync(location, { recursive: true });
        writeWhole(file, chunksOf(local));
      });
    });
}

interface Measuring {
  readonly temporaryBytes: number;
  /** Measures those of the folder's quants that have no figures. Undefined if there are none. */
  run(): Promise<Measurements | undefined>;
}

/** Refuses all that can be refused before a weight is read. */
export async function prepareMeasuring(
  job: Job<ReleaseOptions>,
  source: Checkpoint,
  location: string,
): Promise<Measuring> {
  const judge = await prepareJudge(job, '--eval');
  const reference = await runnableModel(source, 'judging', job.options);

  async function run(): Promise<Measurements | undefined> {
    const { quants = [], record } = (await openRelease(await job.inputs.location(location))) ?? {};
    const unmeasured = quants.filter(({ quality, state }) => !quality && state === 'whole');
    if (unmeasured.length === 0) return undefined;
    const judged: Judged[] = [];
    for (const { type, files } of unmeasured) {
      const checkpoint = await openSource(job, path.join(location, files[0]?.name ?? ''));
      const { place, stagedBytes } = await runnableModel(checkpoint, 'judging', {});
      judged.push({ name: type, place, stagedBytes });
    }
    const { tokens, qualities } = await judge.run(reference, judged);
    const found = qualities.map((quality, index) => [unmeasured[index]?.sha256, quality]);
    return {
      text: judge.text,
      tokens,
      qualities: { ...record?.measurements?.qualities, ...Object.fromEntries(found) },
    };
  }
  return { temporaryBytes: judge.temporaryBytes(reference, []), run };
}
