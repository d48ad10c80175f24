import { mlxQuantization } from '../../checkpoint/affine-weights.js';
import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { settleTying } from '../../checkpoint/tying.js';
import type { Warning } from '../../errors.js';
import type { Architecture } from '../../models/architecture.js';
import { architectureOfConfig } from '../../models/architectures/index.js';
import { Config, textConfig } from '../../models/config.js';
import { withDtype, withTiedEmbeddings } from '../../models/config-edits.js';
import { adaptForHf, setQuantization } from '../../models/mlx-config.js';
import { formatDocument, parseDocument } from '../../text/json-document.js';

function fromMlx(text: string, config: Config, architecture: Architecture | undefined): string {
  const document = parseDocument(text, config.location);
  if (mlxQuantization(config)) setQuantization(document, [], undefined);
  if (architecture) adaptForHf(document, architecture);
  return `${formatDocument(document, { indent: 2 })}\n`;
}

/** config.json for the hf dialect, kept true to the new weights and otherwise as written. */
export function hfConfig(
  { config, configText, weights, dialect }: HfCheckpoint,
  dtype: string | undefined,
): { text?: string; warnings: readonly Warning[] } {
  if (!(config instanceof Config) || configText === undefined) return { warnings: [] };
  const architecture = architectureOfConfig(config);
  const tying = architecture && settleTying(architecture, textConfig(config), weights);
  const plain = dialect === 'mlx' || mlxQuantization(config) ? fromMlx(configText, config, architecture) : configText;
  const cast = dtype === undefined ? plain : withDtype(plain, dtype);
  // Left untied without a head, transformers would make up a random one.
  return { text: tying?.headMissing ? withTiedEmbeddings(cast) : cast, warnings: tying?.warnings ?? [] };
}
