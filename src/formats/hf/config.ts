import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { withDtype, withTiedEmbeddings } from '../../checkpoint/config-edits.js';
import { generates, settleTying, taskHead } from '../../checkpoint/tying.js';
import type { Warning } from '../../errors.js';
import { architectureOfConfig } from '../../models/index.js';
import { mlxQuantization } from '../../quant/mlx/read.js';
import { CONFIG_NAME, Config, textConfig } from '../../text/config.js';
import { formatDocument, parseDocument } from '../../text/json-document.js';
import { asTextModel, setQuantization } from '../mlx/settings.js';

interface HfConfigRequest {
  readonly floatType?: string;
  /** Whether the source's `quantization_config` is still true. */
  readonly keepsQuantization: boolean;
  /** One to write in its place. */
  readonly quantization?: object;
}

export function withQuantization(text: string, quantization: object | undefined): string {
  const document = parseDocument(text, CONFIG_NAME);
  setQuantization(document, [], undefined);
  if (quantization) document.set('quantization_config', quantization);
  return `${formatDocument(document, { indent: 2 })}\n`;
}

/** config.json for the hf dialect, kept true to the new weights and otherwise as written. */
export function hfConfig(
  checkpoint: HfCheckpoint,
  { floatType, keepsQuantization, quantization }: HfConfigRequest,
): { text?: string; warnings: readonly Warning[] } {
  const { config, configText, weights } = checkpoint;
  if (!(config instanceof Config) || configText === undefined) return { warnings: [] };
  const architecture = architectureOfConfig(config);
  const settings = textConfig(config);
  // An embedding model or a reward model has no head to tie.
  const isLanguageModel =
    architecture && generates(config) !== false && taskHead(architecture, settings, weights).length === 0;
  const tying = isLanguageModel ? settleTying(architecture, settings, weights) : undefined;
  const isOutdated = mlxQuantization(config) || (checkpoint.quantization && !keepsQuantization);
  const own = architecture && checkpoint.dialect === 'mlx' ? asTextModel(configText, architecture) : configText;
  const plain = quantization || isOutdated ? withQuantization(own, quantization) : own;
  const cast = floatType === undefined ? plain : withDtype(plain, floatType);
  // Left untied without a head, transformers would make up a random one.
  return { text: tying?.headMissing ? withTiedEmbeddings(cast) : cast, warnings: tying?.warnings ?? [] };
}
