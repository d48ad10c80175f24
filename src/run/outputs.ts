// A job that makes several models in one folder. They are written together, and each is then published by itself, with
// the receipt that a job of its own would have left.

import path from 'node:path';
import type { Warning } from '../errors.js';
import { checkWritable, type Destination, destinationAt } from '../io/output/destination.js';
import { WHOLE } from '../io/output/lock.js';
import { isBeingPublished } from '../io/output/publish.js';
import { Staging, stampAt } from '../io/output/staging.js';
import { Workspace } from '../io/output/workspace.js';
import type { Source } from '../io/source.js';
import type { JobOptions } from './job.js';
import { allNamesOf, type Closing, checkStaged, closeAndPublish, type WholeJob } from './publishing.js';
import type { OwnOutput, Receipt } from './receipt.js';
import { Replacement } from './replacing.js';

/** What a job may replace at its destination. */
export interface Clearing {
  check(): void;
  warnings(options: JobOptions): Promise<Warning[]>;
  /** Gives the job's receipt. */
  publish(closing: Omit<Closing, 'replacement'>): Promise<Receipt>;
}

const destinationOf = ({ location }: Destination, { name }: OwnOutput): Destination =>
  destinationAt(path.join(location, name), 'file');

function receiptOf({ names, request, dropped, warnings }: OwnOutput, whole: Receipt, planned: Set<string>): Receipt {
  return {
    ...whole,
    ...request,
    files: whole.files.filter(({ name }) => names.includes(name)),
    dropped,
    warnings: [...warnings, ...whole.warnings.filter(({ code }) => !planned.has(code))],
  };
}

async function publishOne(
  closing: Omit<Closing, 'replacement'>,
  output: OwnOutput,
  replacement: Replacement,
): Promise<void> {
  const { job, outcome, options } = closing;
  const destination = destinationOf(closing.destination, output);
  const planned = new Set(job.outputs?.flatMap(({ warnings }) => warnings.map(({ code }) => code)));
  const workspace = new Workspace(destination);
  try {
    await workspace.lock(WHOLE, options.signal);
    const staging = new Staging(workspace.area(WHOLE), destination.folder);
    const paths = output.names.map((name) => ({ name, path: closing.staging.pathOf(name) }));
    staging.gather(paths.map((file) => ({ ...file, stamp: stampAt(file.path) })));
    await closeAndPublish({
      ...closing,
      workspace,
      staging,
      destination,
      replacement,
      // An interruption now would cost the outputs that are still to move.
      options: { ...options, signal: undefined },
      job: { ...job, kind: 'file', names: output.names, summary: output.summary },
      outcome: { ...outcome, receipt: receiptOf(output, outcome.receipt, planned) },
    });
  } finally {
    workspace.close();
  }
}

function severalClearing(
  destination: Destination,
  outputs: readonly OwnOutput[],
  sources: readonly Source[],
  force: boolean,
): Clearing {
  const replacements = outputs.map((output) => {
    const own = destinationOf(destination, output);
    const replacement = new Replacement({ destination: own, names: output.names, sources }, force || output.isRemade);
    return { output, replacement, isSettled: !isBeingPublished(new Workspace(own)) };
  });
  const settled = replacements.filter(({ isSettled }) => isSettled).map(({ replacement }) => replacement);
  return {
    check() {
      checkWritable(destination.folder, destination.location);
      for (const replacement of settled) replacement.check();
    },
    async warnings(options) {
      const clearances = await Promise.all(settled.map((replacement) => replacement.clearance(options)));
      return clearances.flatMap(({ warnings }) => warnings);
    },
    async publish(closing) {
      const { staging, workspace, outcome, options } = closing;
      await staging.seal();
      await checkStaged(staging, outcome.receipt.files, options);
      workspace.checkLocked();
      for (const { output, replacement } of replacements) await publishOne(closing, output, replacement);
      for (const area of workspace.areaNames()) workspace.removeArea(area);
      return outcome.receipt;
    },
  };
}

/** For a job of either kind. `sources` are the files that it reads. */
export function clearingFor(
  destination: Destination,
  job: Pick<WholeJob, 'names' | 'manifest' | 'outputs'>,
  sources: readonly Source[],
  force: boolean,
): Clearing {
  if (job.outputs) return severalClearing(destination, job.outputs, sources, force);
  const replacement = new Replacement({ destination, names: allNamesOf(job), sources }, force);
  return {
    check: () => replacement.check(),
    warnings: async (options) => (await replacement.clearance(options)).warnings,
    publish: (closing) => closeAndPublish({ ...closing, replacement }),
  };
}
