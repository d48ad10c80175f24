import { gemma4Projector } from './gemma4.js';
import { pixtralProjector } from './pixtral.js';
import type { Projector } from './projector.js';
import { QWEN3_PROJECTORS, qwen25Projector } from './qwen.js';
import { gemma3Projector, idefics3Projector } from './siglip.js';

export const PROJECTORS: readonly Projector[] = [
  idefics3Projector,
  qwen25Projector,
  ...QWEN3_PROJECTORS,
  gemma3Projector,
  gemma4Projector,
  pixtralProjector,
];
