import { MAX_CHUNKS } from './measure-perplexity.js';

/** Somewhat more than a chunk's worth of English. */
const PASSAGE_CHARACTERS = 1200;

/** A long text is cut down to evenly spaced passages, since its start alone may be all of one kind. */
export function passagesOf(written: string): string {
  const text = written.replace(/\r\n?/g, '\n');
  if (text.length <= MAX_CHUNKS * PASSAGE_CHARACTERS) return text;
  const passages = Array.from({ length: MAX_CHUNKS }, (_, index) => {
    const start = Math.floor((index * text.length) / MAX_CHUNKS);
    return text.slice(start, start + PASSAGE_CHARACTERS);
  });
  return passages.join('\n');
}
