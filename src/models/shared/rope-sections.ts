// Qwen3.5's multimodal RoPE deals its frequencies in turn to time, height and width. In text all three are the position.

import { CONFIG_NAME, type Config } from '../../text/config.js';
import type { GgufExtras } from './architecture.js';
import { ignoredSetting, joinExtras } from './extras.js';

const DEFAULT_SECTIONS = [11, 11, 10];
const AXES = 3;

/** A pair whose axis has had its share goes to time in transformers, and stays unrotated in llama.cpp. */
function rotatesEveryPair(sections: readonly number[], dimensions: number): boolean {
  const total = sections.reduce((sum, size) => sum + size, 0);
  const dealt = Math.min(total, dimensions / 2);
  const turnsOf = (axis: number): number => Math.ceil((dealt - axis) / AXES);
  return sections.slice(0, AXES).every((size, axis) => size >= turnsOf(axis));
}

/** llama.cpp has a fourth axis, which these models leave empty. */
export function sectionsFromGguf(stored: Config): readonly number[] {
  const sections = stored.numbers('rope.dimension_sections');
  if (sections.length >= AXES && sections.slice(AXES).every((size) => size === 0)) return sections.slice(0, AXES);
  throw stored.fault('rope.dimension_sections', 'three sizes and a zero');
}

export function sectionExtras(rope: Config, dimensions: number): GgufExtras {
  const sections = rope.numbers('mrope_section', DEFAULT_SECTIONS);
  const isWhole = sections.every(Number.isInteger) && sections.some((size) => size > 0);
  if (!isWhole || ![AXES, AXES + 1].includes(sections.length)) throw rope.fault('mrope_section', 'three whole numbers');
  const uneven = `${CONFIG_NAME} has an uneven mrope_section, with which llama.cpp leaves some frequencies unrotated.`;
  return joinExtras(
    { metadata: [['rope.dimension_sections', 'int32[]', [...sections, 0].slice(0, AXES + 1)]] },
    rotatesEveryPair(sections, dimensions) ? {} : ignoredSetting(uneven),
  );
}
