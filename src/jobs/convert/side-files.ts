import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { openSideFiles } from '../../checkpoint/side-files.js';
import { sniff } from '../../checkpoint/sniff.js';
import { settleTying, type Tying } from '../../checkpoint/tying.js';
import type { Warning } from '../../errors.js';
import { readWhole, type Source } from '../../io/source.js';
import { architectureOfConfig } from '../../models/architectures/index.js';
import { CONFIG_NAME, Config, textConfig } from '../../models/config.js';
import { withDtype, withTiedEmbeddings } from '../../models/config-edits.js';
import { copiedFile, type PlannedFile, textFile } from '../../plan/plan.js';
import { decodeText } from '../../text/decode.js';
import { lfsPointerError } from '../../text/lfs.js';

/** Git LFS's own limit for a pointer. */
const LARGEST_POINTER_BYTES = 1024;

function tyingOf({ config, weights }: HfCheckpoint): Tying | undefined {
  if (!(config instanceof Config)) return undefined;
  const architecture = architectureOfConfig(config);
  return architecture && settleTying(architecture, textConfig(config), weights);
}

/** Left untied without a head, transformers would make up a random one. */
async function editedConfig(source: Source, dtype: string | undefined, tying: Tying | undefined): Promise<PlannedFile> {
  const original = decodeText(await readWhole(source));
  const cast = dtype === undefined ? original : withDtype(original, dtype);
  return textFile(source.name, tying?.headMissing ? withTiedEmbeddings(cast) : cast);
}

/** Copies config, tokenizer and the like, keeping config.json true to the new weights. */
export async function planSideFiles(
  checkpoint: HfCheckpoint,
  dtype: string | undefined,
): Promise<{ files: PlannedFile[]; warnings: Warning[] }> {
  const tying = tyingOf(checkpoint);
  const files: PlannedFile[] = [];
  const warnings = [...(tying?.warnings ?? [])];
  for (const source of await openSideFiles(checkpoint)) {
    if (source.size < LARGEST_POINTER_BYTES && (await sniff(source)) === 'lfs-pointer') {
      warnings.push({ code: 'lfs-pointer', message: lfsPointerError([source.name]).message });
    }
    const isConfig = source.name === CONFIG_NAME;
    if (isConfig && checkpoint.config instanceof Error) throw checkpoint.config;
    files.push(isConfig ? await editedConfig(source, dtype, tying) : copiedFile(source, source.name));
  }
  return { files, warnings };
}
